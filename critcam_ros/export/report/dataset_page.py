"""Write the report of `critcam dataset`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from critcam_ros.export.dataset.result import DatasetImage, DatasetResult
from critcam_ros.export.report.maps import MapView, make_gps_map, make_map
from critcam_ros.export.report.page import (
    MAX_THUMBNAIL_COUNT,
    ProblemRow,
    Thumbnail,
    encode_thumbnail,
    select_evenly,
    write_page,
)
from critcam_ros.export.report.scene_view import make_scene_view

MAX_DEPTH_PREVIEW_COUNT = 12


def write_dataset_report(directory: Path, result: DatasetResult) -> None:
    """Write report.html into `directory`, which holds the result's images and depth previews."""
    problems = [
        ProblemRow(entry.first, entry.last, f"{entry.first_label} to {entry.last_label}", entry.problem, entry.advice)
        for entry in result.failed_ranges
    ]
    centres = np.array([image.centre for image in result.images])
    orientations = np.array([image.orientation for image in result.images])
    previews = [
        (image, files.preview_file)
        for image in result.images
        if (files := result.depth_files.get(image.frame)) and files.preview_file
    ]
    write_page(
        directory,
        "base.html",
        grade=result.grade,
        headline=result.headline,
        source=result.source,
        notes=[*result.reasons, *result.advice, *result.warnings],
        problems=problems,
        maps=_make_maps(result, centres, problems),
        scene=make_scene_view(centres, orientations, result.points, result.colours) if result.images else None,
        image_count=len(result.images),
        thumbnails=[
            _make_thumbnail(directory, image, image.file, max(image.camera.width, image.camera.height))
            for image in select_evenly(result.images, MAX_THUMBNAIL_COUNT)
        ],
        depth_previews=[
            _make_thumbnail(directory, image, file, 0)
            for image, file in select_evenly(previews, MAX_DEPTH_PREVIEW_COUNT)
        ],
        statistics=result.statistics,
    )


def _make_maps(result: DatasetResult, centres: np.ndarray, problems: list[ProblemRow]) -> list[MapView]:
    if result.fixes:
        return [make_gps_map(result.fixes, problems)]
    if not result.images:
        return []
    frames = [image.frame for image in result.images]
    return [make_map(frames, centres[:, :2], problems, "The model's cameras from above", result.is_metric)]


def _make_thumbnail(directory: Path, image: DatasetImage, file: str, longer_side_px: int) -> Thumbnail:
    return Thumbnail(file, encode_thumbnail(directory / file, longer_side_px), f"frame {image.frame}", image.source)
