"""The first pass: run the gate over every frame, and keep what the later stages need of its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.lenses import unify_cameras
from critcam_ros.export.report.assessment import Grade, assess_capture
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.export.report.formatting import format_count, format_duration
from critcam_ros.frontend.intensity_range import estimate_scene_range
from critcam_ros.gate.decision import Decision, Reason
from critcam_ros.gate.gate import Gate
from critcam_ros.gate.results import FrameResult
from critcam_ros.io.frames import DataLossMessage
from critcam_ros.io.gps import GpsFix
from critcam_ros.pipelines.dataset.feature_images import make_grey_image
from critcam_ros.pipelines.dataset.frame_reader import FrameReader
from critcam_ros.pipelines.dataset.recorded_run import get_recorded_position
from critcam_ros.pipelines.frame_processing import process_frames, select_saved_camera
from critcam_ros.pipelines.pairs import format_frame_error

UNIT_FLOW = 0.08  # the image motion of a step of length 1, as a fraction of the image's mean side
UNIT_BASELINE_RATIO = 0.055  # the baseline / scene depth of a step of length 1
MIN_PHOTO_INTERVAL_S = 0.4  # patches are not tracked between frames that are farther apart
MAX_FRAME_WARNING_COUNT = 5
SHARPNESS_PIXEL_COUNT = 1_000_000
SHARPNESS_WINDOW_RADIUS = 5  # frames
_IDENTITY = np.eye(3)


@dataclass(frozen=True, eq=False)
class FrameMotion:
    """A frame's motion since the start of its chain: a range of frames that the gate has matched without a gap."""

    chain: int  # the frame number at which the chain starts
    position: float  # the path length from the first frame, in steps of UNIT_FLOW or UNIT_BASELINE_RATIO
    homography: np.ndarray  # (3, 3) from the previous frame, in image widths and heights; the identity if unknown
    rotation: np.ndarray  # (3, 3) from the camera at the start of the chain to this one


@dataclass(frozen=True, eq=False)
class ScannedFrame:
    """A readable frame."""

    camera: Camera  # at full resolution; for an uncalibrated lens, the gate's last estimate
    motion: FrameMotion
    sharpness: float  # the variance of the Laplacian; 0 for a frame without texture
    is_photo: bool  # most frames of its camera are too far apart for patch tracking
    label: str  # the photo's file name, or else the time since the first frame
    fix: GpsFix | None
    odometry_position: Sequence[float] | None  # metres, z up
    count_range: Sequence[int] | None = None  # the lowest and the highest count of a 16-bit frame, with a margin


Frames = dict[int, ScannedFrame]  # by frame number, in order


@dataclass(frozen=True, eq=False)
class Scan:
    frames: Frames
    rejection: str  # the gate's verdict if the sequence has no baseline, otherwise empty
    warnings: list[str]
    losses: list[str]  # one clause for each cause of missing frames
    rotation_frames: Sequence[int] = ()  # with the verdict `rotation`, against a reference that gave no `good` one


def scan_source(reader: FrameReader, config: GateConfig) -> Scan:
    """Return the gate's results on all frames. Raises InputError if no frame is readable."""
    source = reader.source
    frames: Frames = {}
    errors: list[str] = []
    results: list[tuple[int, int | None, Verdict]] = []
    integrator = _MotionIntegrator()

    def process_source(gate: Gate) -> Iterator[Decision]:
        for frame, decision in process_frames(reader.read_all_frames("classifying"), gate):
            if decision.reason == Reason.UNREADABLE:
                errors.append(format_frame_error(frame))
            else:
                camera = select_saved_camera(frame, gate)
                assert frame.image and frame.pixels is not None and camera and gate.last_result
                frames[frame.index] = ScannedFrame(
                    camera=_scale_camera(camera, frame.image.size),
                    motion=integrator.add_result(gate.last_result),
                    sharpness=0.0 if decision.reason == Reason.TEXTURELESS else _measure_sharpness(frame.pixels),
                    is_photo=False,
                    label=frame.name,
                    fix=frame.fix,
                    odometry_position=decision.pose.position if decision.pose else get_recorded_position(source, frame),
                    count_range=_estimate_count_range(frame.pixels),
                )
            results.append((frame.index, decision.reference, decision.verdict))
            yield decision

    with closing(Gate(None, replace(config, graph="off"))) as gate:
        table = DecisionTable(process_source(gate))
    if not frames:
        raise InputError(f"no frame could be read. {errors[0]}")
    frames = _complete_frames(frames, table)
    losses = [str(message) for message in source.warnings if isinstance(message, DataLossMessage)]
    losses += [f"{format_count(len(errors), 'frame')} could not be read"] if errors else []
    warnings = [*source.warnings, *errors[:MAX_FRAME_WARNING_COUNT]]
    return Scan(frames, _find_rejection(frames, table), warnings, losses, _find_rotation_frames(results))


def compute_relative_sharpness(frames: Frames) -> dict[int, float]:
    """Return each frame's sharpness divided by the maximum within SHARPNESS_WINDOW_RADIUS; 1 for a photo."""
    sharpness = np.array([frame.sharpness for frame in frames.values()]) + 1e-9
    maxima = cv2.dilate(sharpness[None], np.ones((1, 2 * SHARPNESS_WINDOW_RADIUS + 1), np.uint8))[0]
    ratios = zip(frames.items(), sharpness / maxima, strict=True)
    return {index: 1.0 if frame.is_photo else float(ratio) for (index, frame), ratio in ratios}


def _complete_frames(frames: Frames, table: DecisionTable) -> Frames:
    """Return the frames with the fields that depend on the whole sequence."""
    cameras = unify_cameras({index: frame.camera for index, frame in frames.items()})
    intervals_s: dict[Camera, list[float]] = {}
    for index, camera in cameras.items():
        neighbour = index - 1 if index else min(1, len(table) - 1)
        intervals_s.setdefault(camera, []).append(abs(table.get_time_s(index) - table.get_time_s(neighbour)))
    takes_photos = {camera: bool(np.median(values) >= MIN_PHOTO_INTERVAL_S) for camera, values in intervals_s.items()}
    return {
        index: replace(
            frame,
            camera=cameras[index],
            is_photo=takes_photos[cameras[index]],
            label=frame.label or format_duration(table.get_time_s(index)),
        )
        for index, frame in frames.items()
    }


def _find_rejection(frames: Frames, table: DecisionTable) -> str:
    """Return the gate's headline if it rules out a model. It matches only neighbours, and photos may be unordered."""
    assessment = assess_capture(table, [])
    unmatched_photo_count = sum(frame.is_photo and frame.motion.chain == index for index, frame in frames.items())
    may_be_unordered = 2 * unmatched_photo_count > len(frames) > 2
    return assessment.headline if assessment.grade == Grade.BAD and not may_be_unordered else ""


def _find_rotation_frames(results: Sequence[tuple[int, int | None, Verdict]]) -> list[int]:
    """Return `Scan.rotation_frames` from each (frame, reference, verdict). A slow orbit starts as a rotation too."""
    good_references = {reference for _, reference, verdict in results if verdict == Verdict.GOOD}
    return [
        frame
        for frame, reference, verdict in results
        if verdict == Verdict.ROTATION and reference not in good_references
    ]


def _estimate_count_range(pixels: np.ndarray) -> tuple[int, int] | None:
    if pixels.dtype != np.uint16:
        return None
    offset, shift_bits = estimate_scene_range(pixels)
    return offset, offset + (256 << shift_bits)


def _scale_camera(camera: Camera, size: tuple[int, int]) -> Camera:
    return camera if (camera.width, camera.height) == size else camera.scaled(*size)


def _measure_sharpness(pixels: np.ndarray) -> float:
    laplacian = cv2.Laplacian(make_grey_image(pixels, SHARPNESS_PIXEL_COUNT), cv2.CV_16S)
    return float(cv2.meanStdDev(laplacian)[1][0, 0] ** 2)


class _MotionIntegrator:
    """Converts the gate's measurements, which are relative to its reference, to a motion along the sequence."""

    def __init__(self) -> None:
        self._reference_motions: dict[int, FrameMotion] = {}
        self._position = 0.0
        self._last_reference: int | None = None
        self._last_homography = _IDENTITY  # from `_last_reference` to the last matched frame

    def add_result(self, result: FrameResult) -> FrameMotion:
        """Return the motion of the next readable frame."""
        decision = result.decision
        matches = result.estimate.matches
        if decision.reference is None or matches is None or result.view is None:
            self._position += decision.reason != Reason.TEXTURELESS
            motion = FrameMotion(decision.frame, self._position, _IDENTITY, _IDENTITY)
        else:
            reference = self._reference_motions[decision.reference]
            height, width = result.view.image.shape
            flow = np.median(np.linalg.norm(matches.second - matches.first, axis=1)) * 2 / (width + height)
            step = max(flow / UNIT_FLOW, result.estimate.baseline / UNIT_BASELINE_RATIO)
            is_relocalized = decision.reference != self._last_reference
            if is_relocalized:
                reference = FrameMotion(reference.chain, self._position + 1 - step, _IDENTITY, reference.rotation)
                self._reference_motions[decision.reference] = reference
            self._position = max(self._position, reference.position + float(step))
            to_pixels = np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
            homography = np.linalg.solve(to_pixels, matches.homography @ to_pixels)
            step_homography = _IDENTITY if is_relocalized else homography @ np.linalg.pinv(self._last_homography)
            rotation = _IDENTITY if result.estimate.rotation is None else result.estimate.rotation
            motion = FrameMotion(reference.chain, self._position, step_homography, rotation @ reference.rotation)
            self._last_reference = decision.reference
            self._last_homography = homography
        if decision.becomes_reference:
            self._reference_motions[decision.frame] = motion
            self._last_reference = decision.frame
            self._last_homography = _IDENTITY
        return motion
