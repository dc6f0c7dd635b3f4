"""The stages of `critcam dataset`, in order."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pycolmap

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.dataset.images import ImageConverter
from critcam_ros.export.dataset.index import write_index
from critcam_ros.export.dataset.nerfstudio import write_transforms
from critcam_ros.export.dataset.result import DatasetResult, DepthEstimator
from critcam_ros.export.report.assessment import Grade
from critcam_ros.export.report.dataset_page import write_dataset_report
from critcam_ros.export.report.formatting import format_count
from critcam_ros.export.report.page import REPORT_FILE_NAME
from critcam_ros.frontend.preprocessing import read_mask
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.dataset.alignment import align_solution
from critcam_ros.pipelines.dataset.checkpoints import Checkpoints
from critcam_ros.pipelines.dataset.checks import CAPTURE_ADVICE, assess_model, find_rejection
from critcam_ros.pipelines.dataset.exporting import ModelExporter, select_images
from critcam_ros.pipelines.dataset.extraction import TrackExtractor
from critcam_ros.pipelines.dataset.frame_reader import FrameReader
from critcam_ros.pipelines.dataset.mapping import MIN_MODEL_SIZE
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.scan import Frames, scan_source
from critcam_ros.pipelines.dataset.solving import add_gap_tracks, is_complete, select_best_model, solve_tracks
from critcam_ros.pipelines.dataset.sparse_model import write_sparse_model
from critcam_ros.pipelines.dataset.tracks import Tracks
from critcam_ros.pipelines.dataset.view_selection import select_skeleton, select_views
from critcam_ros.pipelines.threads import disable_opencv_threads

MAX_SEED = 2**31 - 1
_COLMAP_FATAL_LOG_LEVEL = 3


@dataclass(frozen=True)
class DatasetOptions:
    """What to write, beyond the gate's parameters."""

    count: int | None = None  # of images; by default every photo, and as many video frames as the mapper needs
    converter: ImageConverter = field(default_factory=ImageConverter)
    seed: int = 0
    estimate_depth: DepthEstimator | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.count < MIN_MODEL_SIZE:
            raise InputError(f"--count is {self.count}; expected at least {MIN_MODEL_SIZE}")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"--seed is {self.seed}; expected 0 to {MAX_SEED}")


@disable_opencv_threads()
def create_dataset(
    source: Source, output_directory: Path, config: GateConfig, options: DatasetOptions, input_description: str = ""
) -> DatasetResult:
    """Reconstruct the source, write the dataset, and return the result.

    Args:
        source: The input.
        output_directory: A new or empty directory, or that of the same job after an interruption.
        config: The gate's parameters.
        options: What to write.
        input_description: Text that changes whenever the frames of `source` do. A job resumes only if it is the same.
    """
    checkpoints = Checkpoints(output_directory, repr((input_description, config, options.count, options.seed)))
    log_level = pycolmap.logging.minloglevel
    pycolmap.logging.minloglevel = _COLMAP_FATAL_LOG_LEVEL
    try:
        return _run_stages(source, checkpoints, config, options)
    except KeyboardInterrupt:
        if not checkpoints.directory.exists():
            raise
        raise KeyboardInterrupt(f"run the same command again to resume in {output_directory}") from None
    finally:
        pycolmap.logging.minloglevel = log_level


def _run_stages(source: Source, checkpoints: Checkpoints, config: GateConfig, options: DatasetOptions) -> DatasetResult:
    mask = read_mask(config.mask) if config.mask else None
    reader = FrameReader(source)
    scan = checkpoints.load_scan(lambda: scan_source(reader, config))
    for camera in {frame.camera for frame in scan.frames.values()}:
        options.converter.get_output_camera(camera)  # rejects an invalid --max-size before the long stages
    model = None
    if not scan.rejection:
        model = _reconstruct(TrackExtractor(reader, scan.frames, mask), scan.frames, checkpoints, options)
    rejection = scan.rejection or find_rejection(model, scan.frames)
    with checkpoints.create_outputs() as directory:
        if rejection or model is None:
            result = DatasetResult(source.name, Grade.BAD, rejection, advice=[CAPTURE_ADVICE], warnings=scan.warnings)
        else:
            alignment = align_solution(model.solution, scan.frames, float(np.median(model.depths)), model.points)
            count = options.count or max(len(select_skeleton(model.inliers, scan.frames)), MIN_MODEL_SIZE)
            selected = select_images(model, scan.frames, count)
            exporter = ModelExporter(model, alignment, scan.frames, selected, options.converter)
            result = assess_model(source.name, model, alignment, scan)
            result = _add_counts(exporter.write_images(reader, directory, result, mask), options.count)
            if options.estimate_depth:
                result = replace(result, depth_files=options.estimate_depth(directory, result))
            write_sparse_model(directory, result)
            write_transforms(directory, result)
            write_index(directory, result.images)
        write_dataset_report(directory, result)
    return replace(
        result, statistics={**result.statistics, "Report": str(checkpoints.directory.parent / REPORT_FILE_NAME)}
    )


def _reconstruct(
    extractor: TrackExtractor, frames: Frames, checkpoints: Checkpoints, options: DatasetOptions
) -> Model | None:
    """Return the model of the views or, if that is incomplete, the better of it and one with further tracks."""

    def solve(name: str, tracks: Tracks) -> Model | None:
        if solution := checkpoints.read_solution(name):
            return Model.from_solution(tracks, frames, solution)
        if model := solve_tracks(tracks, frames, options.seed):
            checkpoints.write_solution(name, model.solution)
        return model

    views = select_views(frames, options.count)
    if len(views) < MIN_MODEL_SIZE:
        return None
    tracks = checkpoints.load_tracks("tracks", lambda: extractor.extract_tracks(views))
    model = solve("solution", tracks)
    if is_complete(model, frames, len(views)) or all(frames[view].is_photo for view in views):
        return model
    gap_tracks = checkpoints.load_tracks("gap_tracks", lambda: add_gap_tracks(tracks, model, frames, extractor))
    return select_best_model([model, solve("gap_solution", gap_tracks)], frames)


def _add_counts(result: DatasetResult, requested_count: int | None) -> DatasetResult:
    images = f"{len(result.images):,}"
    if requested_count and len(result.images) < requested_count:
        images += f", fewer than --count: the model has only {format_count(len(result.images), 'distinct view')}"
    return replace(result, statistics={"Images": images, "Points": f"{len(result.points):,}", **result.statistics})
