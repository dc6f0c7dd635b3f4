"""The CPU time of `Gate.process`, against the front ends of SLAM systems."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.context import RENDER_SEED, Context, make_camera, require_sequences
from benchmarks.front_ends import OrbFrontEnd, VinsFrontEnd
from benchmarks.page import format_table
from critcam_ros import Gate
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.sequences import render_sequence

MOTIONS = {"Hover": ("hover", {}), "Turn": ("yaw", {"yaw_deg": 1.5}), "Fast flight": ("forward", {"speed": 0.03})}
INPUTS = (  # width, height and pixel formats
    (320, 240, ("grey",)),
    (640, 480, ("grey",)),
    (1280, 720, ("colour",)),
    (1920, 1080, ("grey", "colour")),
    (3840, 2160, ("colour",)),
)
ORB_FRAME_COUNT = 6  # ORB takes up to 100 ms per frame, and nearly the same on each
COLUMNS = ("Gate, ms", "Gate p99, ms", "VINS-style, ms", "ORB, ms", "Speed-up over VINS-style")


class FrameTimes(NamedTuple):
    """CPU milliseconds per frame."""

    gate: np.ndarray
    vins: np.ndarray
    orb: np.ndarray

    def make_cells(self) -> tuple[float, ...]:
        """Return the values of COLUMNS."""
        gate_ms, vins_ms, orb_ms = map(np.mean, self)
        return gate_ms, np.percentile(self.gate, 99), vins_ms, orb_ms, vins_ms / gate_ms


def measure_sequences(context: Context) -> Iterator[str]:
    videos = require_sequences((sequence for sequence in context.sources.values() if sequence.is_video), "video")
    times_by_name = {video.name: _time_front_ends(video, list(video.frames())) for video in videos}
    total = FrameTimes(*map(np.concatenate, zip(*times_by_name.values(), strict=True)))
    yield (
        "The mean CPU time per frame of `Gate.process` on one thread, in one pass over decoded full-size grey frames. "
        "The baselines are a VINS-style front end (150 corners, tracked forwards and backwards) on the same frames, "
        f"and 1,000 ORB features with an essential matrix on the first {ORB_FRAME_COUNT}."
    )
    rows = [(name, len(times.gate), *times.make_cells()) for name, times in [("All", total), *times_by_name.items()]]
    yield format_table(("Sequence", "Frames", *COLUMNS), rows)


def measure_sizes(context: Context) -> Iterator[str]:
    frame_count = context.choose(30, 3)
    rows = []
    for name, (motion, options) in MOTIONS.items():
        for width, height, pixel_formats in context.choose(INPUTS, [(320, 240, ("colour",))]):
            camera = make_camera(width, height)
            video = render_sequence(motion, RENDER_SEED, frames=frame_count, camera=camera, texture="leaves", **options)
            grey_images = list(video.frames())
            for pixel_format in pixel_formats:
                images = grey_images if pixel_format == "grey" else [np.dstack([grey] * 3) for grey in grey_images]
                rows.append((name, f"{width}x{height} {pixel_format}", *_time_front_ends(video, images).make_cells()))
    yield (
        f"The mean CPU time per frame of `Gate.process` on one thread, over {frame_count} rendered frames, against a "
        "VINS-style front end and ORB with an essential matrix."
    )
    yield format_table(("Motion", "Input", *COLUMNS), rows)


def _time_front_ends(video: LabelledSequence, images: Sequence[np.ndarray]) -> FrameTimes:
    def time_frames(processor: Gate | VinsFrontEnd | OrbFrontEnd, frame_count: int | None = None) -> np.ndarray:
        times_s = [time.process_time()]
        for image, stamp_ns in zip(images[:frame_count], video.stamps_ns, strict=False):
            processor.process(image, stamp_ns=stamp_ns)
            times_s.append(time.process_time())
        return 1e3 * np.diff(times_s)

    orb_ms = time_frames(OrbFrontEnd(video.camera), ORB_FRAME_COUNT)[1:]  # the first frame is not matched
    return FrameTimes(time_frames(Gate(video.camera)), time_frames(VinsFrontEnd(video.camera)), orb_ms)
