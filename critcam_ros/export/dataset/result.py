"""The result of `critcam dataset`, as the report and the depth estimation receive it.

The world frame has z up. With GPS it is east, north, up in metres from `DatasetResult.origin`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.export.report.assessment import Grade
from critcam_ros.io.gps import GpsFix


@dataclass(frozen=True, eq=False)
class DatasetImage:
    """An exported image, with its pose and the points that it observes."""

    frame: int
    stamp_ns: int
    file: str  # relative to the dataset directory: images/00000012.jpg
    mask_file: str  # likewise; black on the pixels to ignore
    source: str  # the name of the input photo; empty for a video or a bag
    camera: Camera  # as refined, at the size of `file`
    orientation: np.ndarray  # (3, 3), optical frame (x right, y down, z forward) to world
    centre: np.ndarray  # (3,) in the world
    pixels: np.ndarray  # (n, 2) observations; (0, 0) is the centre of the top left pixel
    point_indices: np.ndarray  # (n,) into `DatasetResult.points`
    fix: GpsFix | None = None
    gps_residual_m: np.ndarray | None = None  # (3,) `centre` minus the fix; None unless the model is georeferenced


@dataclass(frozen=True)
class FailedRange:
    """Frames `first` to `last`, inclusive, which are missing from the model or fail a check."""

    first: int
    last: int
    first_label: str  # the photo's file name, or else the time since the first frame
    last_label: str
    problem: str
    advice: str


class DepthFiles(NamedTuple):
    """The depth map of one image. The paths are relative to the dataset directory."""

    depth_file: str  # becomes `depth_file_path` in transforms.json
    preview_file: str = ""  # a colour image for the report


@dataclass(frozen=True, eq=False)
class DatasetResult:
    """The verdict on a dataset, and its model. With the grade `bad` there may be no images and no points."""

    source: str  # the name of the input
    grade: Grade
    headline: str  # "Good model: ...", "Usable in part: ...", "Doubtful model: ..." or "Not usable: ..."
    reasons: Sequence[str] = ()  # one sentence for each finding that lowers the grade
    advice: Sequence[str] = ()  # one sentence for each thing to do
    failed_ranges: Sequence[FailedRange] = ()
    statistics: Mapping[str, str] = field(default_factory=dict)  # text by label
    warnings: Sequence[str] = ()  # about the input
    images: Sequence[DatasetImage] = ()  # in frame order
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # (n, 3) in the world
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # (n, 3) RGB
    is_metric: bool = False  # whether the unit of length is the metre
    origin: GpsFix | None = None  # of the world frame; None unless the model is georeferenced
    fixes: Mapping[int, GpsFix] = field(default_factory=dict)  # by frame number, also of frames outside the model
    depth_files: Mapping[int, DepthFiles] = field(default_factory=dict)  # by frame number

    def format_text(self) -> str:
        """Return the headline, the reasons, the failed ranges, the advice and the statistics, one per line."""
        ranges = (f"  {entry.first_label} to {entry.last_label}: {entry.problem}" for entry in self.failed_ranges)
        rows = (f"  {label:13}{value}" for label, value in self.statistics.items())
        return "\n".join([self.headline, *self.reasons, *ranges, *self.advice, *rows])


# Receives the directory that holds the files of `DatasetResult.images`, and the result. It writes the depth maps into
# that directory, and returns their files by frame number.
DepthEstimator = Callable[[Path, DatasetResult], Mapping[int, DepthFiles]]
