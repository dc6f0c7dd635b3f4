"""Write the report of a run, and its frame ranges as stretches.csv."""

from __future__ import annotations

import csv
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np

from critcam_ros.classification.verdict import VERDICTS
from critcam_ros.export.report.assessment import CaptureAssessment, FrameRange
from critcam_ros.export.report.charts import CHART_WIDTH, Timeline
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.export.report.formatting import format_duration
from critcam_ros.export.report.maps import MapView, make_gps_map, make_map, project_onto_plane
from critcam_ros.export.report.page import (
    MAX_THUMBNAIL_COUNT,
    ProblemRow,
    Thumbnail,
    encode_thumbnail,
    select_evenly,
    write_page,
)
from critcam_ros.export.report.scene_view import SceneView, make_scene_view
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.export.run_tables import SavedFrame, escape_formula
from critcam_ros.gate.decision import Action
from critcam_ros.pose_graph.trajectory import Trajectory

MAX_RANGE_COUNT = 200
MAX_MAP_COUNT = 6
MIN_POSE_COUNT = 3
MAX_TRIANGULATED_POSE_COUNT = 300  # a longer trajectory is shown without points, to bound time and memory


def write_report(
    output_directory: Path,
    run: RunDirectory,
    table: DecisionTable,
    saved_frames: Sequence[SavedFrame],
    assessment: CaptureAssessment,
    trajectory: Trajectory | None,
    statistics: Mapping[str, str],
) -> None:
    """Write both files into `output_directory`. `statistics` are the labels and values of the page's last table."""
    verdict_counts = Counter(table.verdicts)
    action_counts = Counter(table.actions)
    problems = [_make_problem_row(entry, table, saved_frames) for entry in _select_longest_ranges(assessment.ranges)]
    write_page(
        output_directory,
        "run.html",
        grade=assessment.grade,
        headline=assessment.headline,
        source=run.source,
        notes=assessment.notes + run.read_warnings(),
        problems=problems,
        range_count=len(assessment.ranges),
        maps=_make_maps(saved_frames, trajectory, problems),
        scene=_make_scene_view(trajectory) if trajectory else None,
        image_count=len(saved_frames),
        thumbnails=[_make_thumbnail(run, table, frame) for frame in select_evenly(saved_frames, MAX_THUMBNAIL_COUNT)],
        statistics=statistics,
        chart_width=CHART_WIDTH,
        timeline=Timeline(table) if table else None,
        frame_count=len(table),
        verdict_counts={verdict: verdict_counts[verdict] for verdict in VERDICTS},
        action_counts={action: action_counts[action] for action in (Action.KEYFRAME, Action.BRIDGE)},
    )
    _write_ranges(output_directory / "stretches.csv", assessment.ranges, table, saved_frames)


def _select_longest_ranges(ranges: Iterable[FrameRange]) -> list[FrameRange]:
    """Return at most MAX_RANGE_COUNT ranges in frame order, dropping harmless ones first and then the shortest."""
    ranked = sorted(ranges, key=lambda frame_range: (frame_range.is_harmless, frame_range.first - frame_range.last))
    return sorted(ranked[:MAX_RANGE_COUNT], key=lambda frame_range: frame_range.first)


def _find_photo_names(frame_range: FrameRange, saved_frames: Sequence[SavedFrame]) -> tuple[str, str]:
    """Return the file names of the saved photos that enclose a range; they are empty for a video or a bag."""
    if not saved_frames:
        return "", ""
    first_index = bisect_right(saved_frames, frame_range.first, key=attrgetter("frame")) - 1
    last_index = bisect_left(saved_frames, frame_range.last, key=attrgetter("frame"))
    return saved_frames[max(first_index, 0)].source, saved_frames[min(last_index, len(saved_frames) - 1)].source


def _make_problem_row(frame_range: FrameRange, table: DecisionTable, saved_frames: Sequence[SavedFrame]) -> ProblemRow:
    frames = frame_range.first, frame_range.last
    names = _find_photo_names(frame_range, saved_frames)
    label = " to ".join(names if all(names) else (format_duration(table.get_time_s(frame)) for frame in frames))
    return ProblemRow(*frames, label, frame_range.problem, frame_range.advice, frame_range.is_harmless)


def _make_maps(
    saved_frames: Sequence[SavedFrame], trajectory: Trajectory | None, problems: Sequence[ProblemRow]
) -> list[MapView]:
    """Return the path from GPS, else from odometry, else from each component of the trajectory."""
    if fixes := {saved.frame: saved.fix for saved in saved_frames if saved.fix}:
        return [make_gps_map(fixes, problems)]
    if positions := {saved.frame: saved.pose.position[:2] for saved in saved_frames if saved.pose}:
        return [make_map(list(positions), np.array(list(positions.values())), problems, "Odometry, y up", True)]
    maps = []
    for number, poses in enumerate(trajectory.components[:MAX_MAP_COUNT] if trajectory else [], 1):
        if len(poses) >= MIN_POSE_COUNT:
            frames = [pose.frame for pose in poses]
            plane_positions = project_onto_plane(np.array([pose.centre for pose in poses]))
            caption = f"Component {number}: {len(poses)} poses from the images"
            maps.append(make_map(frames, plane_positions, problems, caption, False))
    return maps


def _make_scene_view(trajectory: Trajectory) -> SceneView | None:
    """Return the view of the largest component, unless it has too few poses."""
    poses = next(iter(trajectory.components), [])
    if len(poses) < MIN_POSE_COUNT:
        return None
    points = np.empty((0, 3))
    if len(trajectory.poses) <= MAX_TRIANGULATED_POSE_COUNT:
        points = trajectory.points[trajectory.point_components == poses[0].component]
    centres = np.array([pose.centre for pose in poses])
    return make_scene_view(centres, np.array([pose.rotation for pose in poses]), points)


def _make_thumbnail(run: RunDirectory, table: DecisionTable, saved: SavedFrame) -> Thumbnail:
    decision = table.accepted[saved.frame]
    longer_side_px = max(saved.camera.width, saved.camera.height) if saved.camera else 0
    caption = f"{format_duration(table.get_time_s(saved.frame))} · frame {saved.frame} · {decision.reason}"
    jpeg_base64 = encode_thumbnail(run.get_image_path(saved), longer_side_px)
    return Thumbnail(f"keyframes/{saved.file}", jpeg_base64, caption, saved.source, decision.action)


def _write_ranges(
    path: Path, ranges: Iterable[FrameRange], table: DecisionTable, saved_frames: Sequence[SavedFrame]
) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("first", "last", "start", "end", "problem", "advice", "first_photo", "last_photo"))
        for frame_range in ranges:
            frames = frame_range.first, frame_range.last
            times = [f"{table.get_time_s(frame):.3f}" for frame in frames]
            names = map(escape_formula, _find_photo_names(frame_range, saved_frames))
            writer.writerow((*frames, *times, frame_range.problem, frame_range.advice, *names))
