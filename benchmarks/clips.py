"""Ordinary videos that have a motion class, but no poses and no calibration."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.context import QUICK_FRAME_COUNT, Context, require_sequences, run_gate
from benchmarks.page import format_table
from critcam_ros import Decision
from critcam_ros.evaluation.metrics import MIN_CONNECTED_OVERLAP, sum_counts
from critcam_ros.frontend.working_image import make_working_image
from critcam_ros.io.sources import open_source

PRESETS = ("slam", "sfm")
MAX_STATIONARY_KEYFRAME_COUNT = 1
STILL_INTERVAL_S = 4
MAX_TURN_BRIDGE_FRACTION = 0.15
MIN_MOVE_KEYFRAME_COUNT = 4
CRITERIA = {
    "still": f"stays in one position; the scene may move: at most {MAX_STATIONARY_KEYFRAME_COUNT} keyframe, and at "
    f"most one accepted frame per started {STILL_INTERVAL_S} s",
    "turn": f"pans or tilts: at most {MAX_STATIONARY_KEYFRAME_COUNT} keyframe, at most {MAX_TURN_BRIDGE_FRACTION:.0%} "
    f"bridges, no new segment and no gap (under {MIN_CONNECTED_OVERLAP:.0%} overlap with the last accepted frame, by "
    "phase correlation)",
    "move": f"travels half the scene depth or more: at least {MIN_MOVE_KEYFRAME_COUNT} keyframes, no more bridges than "
    "keyframes, and no new segment",
}
COLUMNS = {
    "Frames": "frames",
    "Keyframes": "keyframes",
    "Bridges": "bridges",
    "New segments": "segments",
    "Gaps": "gaps",
}


class Clip(NamedTuple):
    name: str
    motion_class: str
    images: list[np.ndarray]  # at the working size
    stamps_ns: list[int]
    offsets: np.ndarray | None  # of a turn; see `estimate_offsets`


class ClipResult(NamedTuple):
    name: str
    motion_class: str
    preset: str
    counts: Counter[str]
    is_correct: bool


def measure_clips(context: Context) -> Iterator[str]:
    paths = find_clip_paths(context)
    clips = (load_clip(context, path) for path in paths)
    results = [score_clip(context, clip, preset) for clip in clips for preset in PRESETS]
    total_rows = []
    for preset in PRESETS:
        for motion_class in (*CRITERIA, "all"):
            subset = [
                result for result in results if result.preset == preset and motion_class in (result.motion_class, "all")
            ]
            counts = sum_counts(result.counts for result in subset)
            correct_count = sum(result.is_correct for result in subset)
            total_rows.append(
                (preset, motion_class, len(subset), correct_count, *(counts[key] for key in COLUMNS.values()))
            )
    yield (
        "Each clip passes through an uncalibrated gate under both presets, and is counted after its first accepted "
        "frame. Its name gives the class of its camera, and so the criterion for a correct result:"
    )
    yield "\n".join(f"- `{motion_class}` {criterion}." for motion_class, criterion in CRITERIA.items())
    seen_count = sum(context.is_training_scene(path.parent.name) for path in paths)
    yield f"The classifier's provenance lists {seen_count} of the {len(paths)} clips as training scenes."
    yield format_table(("Preset", "Class", "Clips", "Correct", *COLUMNS), total_rows)
    failure_rows = [
        (result.name, result.preset, *(result.counts[key] for key in COLUMNS.values()))
        for result in results
        if not result.is_correct
    ]
    if failure_rows:
        yield format_table(("Incorrect clip", "Preset", *COLUMNS), failure_rows)


def meets_criterion(motion_class: str, counts: Counter[str], duration_s: float) -> bool:
    """Return whether the counts after a clip's first accepted frame meet the criterion of its class."""
    if motion_class == "move":
        return counts["keyframes"] >= max(MIN_MOVE_KEYFRAME_COUNT, counts["bridges"]) and not counts["segments"]
    if not counts["frames"] or counts["keyframes"] > MAX_STATIONARY_KEYFRAME_COUNT:
        return False
    if motion_class == "still":
        return counts["keyframes"] + counts["bridges"] <= math.ceil(duration_s / STILL_INTERVAL_S)
    return counts["bridges"] <= MAX_TURN_BRIDGE_FRACTION * counts["frames"] and not counts["segments"] + counts["gaps"]


def estimate_offsets(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (n, 2) accumulated shift of each grey image from the first, in image widths and heights."""
    size = images[0].shape[::-1]
    window = cv2.createHanningWindow(size, cv2.CV_32F)
    shifts_px = [
        cv2.phaseCorrelate(first.astype(np.float32), second.astype(np.float32), window)[0]
        for first, second in pairwise(images)
    ]
    return np.cumsum([(0, 0), *shifts_px], axis=0) / size


def count_gaps(offsets: np.ndarray, accepted_indices: Sequence[int]) -> int:
    """Return after how many accepted frames the overlap falls under MIN_CONNECTED_OVERLAP before the next one."""
    return sum(
        bool(
            (1 - np.abs(offsets[start : stop + 1] - offsets[start])).clip(0).prod(axis=1).min() < MIN_CONNECTED_OVERLAP
        )
        for start, stop in pairwise([*accepted_indices, len(offsets)])
    )


def find_clip_paths(context: Context) -> list[Path]:
    """Return the video of each clip in --clips."""
    paths = [path for name in CRITERIA for path in sorted(context.inputs["clips"].glob(f"{name}_*/video.mp4"))]
    return require_sequences(paths, "still_*/video.mp4, turn_*/video.mp4 or move_*/video.mp4")


def load_clip(context: Context, path: Path) -> Clip:
    """Return the decoded frames of a clip's video."""
    name = path.parent.name
    motion_class = name.partition("_")[0]
    images = []
    stamps_ns = []
    for frame in islice(open_source(path), context.choose(None, QUICK_FRAME_COUNT)):
        if frame.pixels is not None:
            images.append(make_working_image(frame.pixels))
            stamps_ns.append(frame.stamp_ns)
    return Clip(name, motion_class, images, stamps_ns, estimate_offsets(images) if motion_class == "turn" else None)


def score_clip(context: Context, clip: Clip, preset: str) -> ClipResult:
    """Return the counts of an uncalibrated gate under `preset`."""
    _, decisions = run_gate(clip.images, clip.stamps_ns, None, context.make_config(clip.name, preset))
    counts = _count_actions(decisions, clip.offsets)
    is_correct = meets_criterion(clip.motion_class, counts, (clip.stamps_ns[-1] - clip.stamps_ns[0]) / 1e9)
    return ClipResult(clip.name, clip.motion_class, preset, counts, is_correct)


def _count_actions(decisions: Sequence[Decision], offsets: np.ndarray | None) -> Counter[str]:
    accepted_indices = [decision.frame for decision in decisions if decision.accepted]
    later_decisions = decisions[accepted_indices[0] + 1 :] if accepted_indices else []
    return Counter(
        frames=len(later_decisions),
        keyframes=sum(decision.action == "keyframe" for decision in later_decisions),
        bridges=sum(decision.action == "bridge" for decision in later_decisions),
        segments=decisions[-1].segment,
        gaps=0 if offsets is None else count_gaps(offsets, accepted_indices),
    )
