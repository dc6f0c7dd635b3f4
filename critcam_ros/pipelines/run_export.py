"""`critcam report`: derive the COLMAP files, the poses and the report from a run directory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.verdict import Verdict
from critcam_ros.errors import InputError
from critcam_ros.export.colmap import write_colmap
from critcam_ros.export.connectivity import (
    find_weak_links,
    is_graph_vertex,
    restrict_trajectory,
    select_initial_pair,
    select_match_pairs,
)
from critcam_ros.export.lenses import unify_cameras, write_estimated_focal_lengths
from critcam_ros.export.output_files import update_outputs
from critcam_ros.export.report.assessment import CaptureAssessment, assess_capture, describe_losses
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.export.report.formatting import format_duration
from critcam_ros.export.report.html import write_report
from critcam_ros.export.report.page import REPORT_FILE_NAME
from critcam_ros.export.run_directory import RunDirectory, SavedFrame
from critcam_ros.export.tum import write_components
from critcam_ros.frontend.preprocessing import make_view, read_mask
from critcam_ros.gate.decision import Action
from critcam_ros.gate.keyframe_buffer import Keyframe
from critcam_ros.io.pixels import CompressedPicture
from critcam_ros.pipelines.progress import show_progress

if TYPE_CHECKING:
    from critcam_ros.gate.keyframe_graph import KeyframeGraph
    from critcam_ros.pose_graph.edge_scoring import EdgeWeighting

_CAMERA_SOURCE_DESCRIPTIONS = {
    "calibration": "calibrated",
    "exif": "focal length from EXIF",
    "fov": "from the stated field of view",
    "estimate": "focal length estimated from the images",
    "guess": "focal length GUESSED: pass --camera or --set fov_deg=",
}
_ACTION_LABELS = {Action.KEYFRAME: "Keyframes", Action.BRIDGE: "Bridges", Action.REJECT: "Rejected"}


@dataclass(frozen=True)
class RunSummary:
    """What the commands print about an exported run."""

    assessment: CaptureAssessment
    statistics: dict[str, str]  # text by label

    def format_text(self) -> str:
        """Return the headline, the notes and the indented statistics, one per line."""
        rows = (f"  {label:13}{value}" for label, value in self.statistics.items())
        return "\n".join([self.assessment.headline, *self.assessment.notes, *rows])


def export_recorded_run(
    directory: Path, model: str = "", mask_file: str | None = None, compute_weights: EdgeWeighting | None = None
) -> RunSummary:
    """Export a run with a graph that is built from its saved images, and return the summary.

    Args:
        directory: A run that the node recorded, or that a replay wrote in whole or in part.
        model: The classifier, as the parameter `model` names it.
        mask_file: None for the run's own mask; empty for no mask.
        compute_weights: See `export_run`.
    """
    run = RunDirectory(directory)
    if mask_file is None:
        mask_file = run.config.get("mask")
    mask = read_mask(mask_file) if mask_file else None
    return export_run(run, build_view_graph(run, model, mask), mask, compute_weights)


def build_view_graph(run: RunDirectory, model: str, mask: np.ndarray | None) -> KeyframeGraph:
    """Return the graph of the images on disk, whose result holds for the frames that were actually saved."""
    from critcam_ros.gate.keyframe_graph import KeyframeGraph  # deferred: it loads SciPy

    classifier = load_classifier(model)
    decisions = {decision.frame: decision for decision in run.read_decisions() if is_graph_vertex(decision)}
    saved_frames = [saved_frame for saved_frame in run.read_saved_frames() if saved_frame.frame in decisions]
    cameras = _resolve_cameras(run, saved_frames)

    def read_keyframe(saved_frame: SavedFrame) -> Keyframe:
        path = run.get_image_path(saved_frame)
        try:
            view = make_view(CompressedPicture(path.read_bytes()).for_gate(), cameras[saved_frame.frame], mask)
        except InputError as error:
            raise InputError(f"{path}: {error}. Delete the file to continue without it") from None
        decision = decisions[saved_frame.frame]
        return Keyframe(saved_frame.frame, saved_frame.stamp_ns, decision.segment, view, None, decision)

    keyframes = map(read_keyframe, show_progress(saved_frames, "building the graph", unit="frame"))
    return KeyframeGraph.from_keyframes(keyframes, classifier)


def export_run(
    run: RunDirectory,
    graph: KeyframeGraph | None,
    mask: np.ndarray | None,
    compute_weights: EdgeWeighting | None = None,
) -> RunSummary:
    """Write colmap/, the TUM files and the report, and return the summary.

    Args:
        graph: It may hold more frames than were saved. They constrain the poses, and are not exported.
        mask: The user's: (height, width) uint8, 255 where the scene is visible.
        compute_weights: Gives the initial weights of the graph's edges, instead of their scores.
    """
    table = DecisionTable(run.read_decisions())
    saved_frames = [saved_frame for saved_frame in run.read_saved_frames() if saved_frame.frame in table.accepted]
    decisions = [table.accepted[saved_frame.frame] for saved_frame in saved_frames]
    cameras = _resolve_cameras(run, saved_frames)
    file_names = {saved_frame.frame: saved_frame.file for saved_frame in saved_frames}
    trajectory = restrict_trajectory(graph.trajectory(compute_weights), cameras) if graph else None
    # The graph classifies many wide pairs; a rare false positive must not override a gate that found no baseline.
    initial_pair = select_initial_pair(decisions, trajectory) if Verdict.GOOD in table.verdicts else None

    def get_ignored_regions(frame: int) -> list[np.ndarray]:
        regions = graph.regions(frame) if graph else None
        return ([] if mask is None else [mask < 128]) + ([regions.fixed, regions.moving] if regions else [])

    statistics = _compute_statistics(table, saved_frames, list(cameras.values()))
    if initial_pair:
        statistics["Initial pair"] = " and ".join(file_names[frame] for frame in initial_pair)
    weak_links = find_weak_links(decisions, cameras, trajectory)
    assessment = assess_capture(table, weak_links, describe_losses(run, table, len(saved_frames)))
    parameters = ", ".join(f"{name}={value}" for name, value in run.config.items() if value != "")
    match_pairs = select_match_pairs(decisions, trajectory)

    def write_files(directory: Path) -> None:
        write_colmap(directory / "colmap", file_names, cameras, match_pairs, initial_pair, get_ignored_regions)
        write_components(directory, trajectory.components if trajectory else [])
        page_statistics = statistics | {"Parameters": parameters}
        write_report(directory, run, table, saved_frames, assessment, trajectory, page_statistics)

    output_paths = update_outputs(run.directory, write_files)
    write_estimated_focal_lengths(run, saved_frames, cameras)
    return RunSummary(assessment, statistics | {"Report": str(output_paths[REPORT_FILE_NAME])})


def _resolve_cameras(run: RunDirectory, saved_frames: Sequence[SavedFrame]) -> dict[int, Camera]:
    return unify_cameras({saved_frame.frame: _resolve_camera(run, saved_frame) for saved_frame in saved_frames})


def _resolve_camera(run: RunDirectory, saved_frame: SavedFrame) -> Camera:
    """Return the recorded camera, else one from the run's `fov_deg`, else a guess."""
    if saved_frame.camera:
        return saved_frame.camera
    size = CompressedPicture(run.get_image_path(saved_frame).read_bytes()).size
    fov_deg = run.config.get("fov_deg")
    return Camera.from_fov(*size, fov_deg) if fov_deg else Camera.guess(*size)


def _compute_statistics(
    table: DecisionTable, saved_frames: Sequence[SavedFrame], cameras: Sequence[Camera]
) -> dict[str, str]:
    statistics = {"Frames": f"{len(table):,} over {format_duration(max(table.times_s, default=0))}"}
    for action, label in _ACTION_LABELS.items():
        rows = zip(table.actions, table.reasons, strict=True)
        reason_counts = Counter(reason for row_action, reason in rows if row_action == action)
        breakdown = ", ".join(f"{reason} {count:,}" for reason, count in reason_counts.most_common())
        statistics[label] = f"{reason_counts.total():,}" + (f" ({breakdown})" if breakdown else "")
    if cameras:
        camera = cameras[-1]
        statistics["Camera"] = f"{camera.width}x{camera.height}, {_CAMERA_SOURCE_DESCRIPTIONS[camera.source]}"
    tagged_count = sum(saved_frame.fix is not None for saved_frame in saved_frames)
    untagged_count = len(saved_frames) - tagged_count
    statistics["GPS"] = f"{tagged_count:,} tagged, {untagged_count:,} untagged" if tagged_count else "none"
    if any(saved_frame.fix and saved_frame.fix.is_ellipsoidal for saved_frame in saved_frames):
        statistics["Altitude"] = "above the WGS 84 ellipsoid, not sea level"
    return statistics
