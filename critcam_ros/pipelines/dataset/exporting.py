"""The last pass: write the selected images and their masks, and convert the model to their pixels and to the world."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.export.dataset.images import ImageConverter
from critcam_ros.export.dataset.nerfstudio import can_describe_cameras
from critcam_ros.export.dataset.result import DatasetImage, DatasetResult
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.io.frames import Frame
from critcam_ros.pipelines.dataset.alignment import Alignment
from critcam_ros.pipelines.dataset.cameras import convert_colmap_camera
from critcam_ros.pipelines.dataset.coverage import select_covering_views
from critcam_ros.pipelines.dataset.frame_reader import FrameReader
from critcam_ros.pipelines.dataset.masks import find_ignored_regions
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.scan import Frames, compute_relative_sharpness
from critcam_ros.pipelines.dataset.tracks import select_frames


def select_images(model: Model, frames: Frames, count: int) -> list[int]:
    """Return the frame numbers of `count` registered views that cover all others, or of all if they are fewer."""
    views = list(model.inliers)
    cameras = [model.solution.cameras[view] for view in views]
    fovs_rad = [2 * math.atan(min(camera.width, camera.height) / 2 / camera.mean_focal_length()) for camera in cameras]
    directions = model.solution.get_orientations()[:, :, 2] / np.median(fovs_rad)
    by_frame = compute_relative_sharpness(frames)
    sharpness = np.array([by_frame[view] for view in views])
    indices = select_covering_views(model.solution.get_centres(), directions, model.depths, sharpness, count)
    return [views[index] for index in indices]


def _unify_count_ranges(frames: Frames) -> dict[int, tuple[int, int]]:
    """Return for each 16-bit frame the range of counts that covers its camera's, so that their exposures match."""
    ranges_by_camera: dict[Camera, list[Sequence[int]]] = {}
    for frame in frames.values():
        if frame.count_range:
            ranges_by_camera.setdefault(frame.camera, []).append(frame.count_range)
    unions = {camera: (int(np.min(ranges)), int(np.max(ranges))) for camera, ranges in ranges_by_camera.items()}
    return {index: unions[frame.camera] for index, frame in frames.items() if frame.count_range}


class ModelExporter:
    """Writes images/ and masks/ for the `selected` frames of a model."""

    def __init__(
        self, model: Model, alignment: Alignment, frames: Frames, selected: Sequence[int], converter: ImageConverter
    ) -> None:
        self._model = model
        self._alignment = alignment
        self._observations = select_frames({frame: model.get_measured_inliers(frame) for frame in selected}, selected)
        self._point_ids = np.unique(np.concatenate([entry.ids for entry in self._observations.values()]))
        self._feature_cameras = {frame: convert_colmap_camera(model.solution.cameras[frame]) for frame in selected}
        self._cameras = {
            frame: camera.stretched(frames[frame].camera.width, frames[frame].camera.height)
            for frame, camera in self._feature_cameras.items()
        }
        self._count_ranges = _unify_count_ranges({frame: frames[frame] for frame in selected})
        self._converter = (
            converter if can_describe_cameras(self._cameras.values()) else replace(converter, undistort=True)
        )

    def write_images(
        self, reader: FrameReader, directory: Path, result: DatasetResult, mask: np.ndarray | None
    ) -> DatasetResult:
        """Write the files, and return `result` with the images and the coloured points.

        `mask` is the user's: (height, width) uint8, 255 where the scene is visible.
        """
        (directory / "images").mkdir()
        images = []
        views = {}
        colours = np.zeros((len(self._point_ids), 3), np.uint8)
        for frame in reader.read_frames(self._observations, "saving"):
            file, pixels = self._converter.encode_frame(
                frame, self._cameras[frame.index], self._count_ranges.get(frame.index)
            )
            image = self._make_image(frame, f"{frame.index:08}{file.suffix}")
            (directory / image.file).write_bytes(file.content)
            images.append(image)
            columns, rows = np.clip(image.pixels.round(), 0, np.array(pixels.shape[1::-1]) - 1).astype(int).T
            colours[image.point_indices] = np.atleast_3d(pixels)[rows, columns, ::-1]
            assert frame.pixels is not None
            views[frame.index] = make_view(frame.pixels, self._cameras[frame.index])
        self._write_masks(directory, images, find_ignored_regions(self._model, views), mask)
        points = self._alignment.world_from_model.apply(self._model.points[self._point_ids])
        return replace(result, images=images, points=points, colours=colours)

    def _make_image(self, frame: Frame, file_name: str) -> DatasetImage:
        camera = self._converter.get_output_camera(self._cameras[frame.index])
        ids, feature_pixels = self._observations[frame.index]
        world_from_camera = self._model.solution.poses[frame.index].inverse()
        return DatasetImage(
            frame=frame.index,
            stamp_ns=frame.stamp_ns,
            file=f"images/{file_name}",
            mask_file=f"masks/{file_name}.png",
            source=frame.name,
            camera=camera,
            orientation=self._alignment.world_from_model.rotation @ world_from_camera.rotation.matrix(),
            centre=self._alignment.world_from_model.apply(world_from_camera.translation),
            pixels=camera.project(self._feature_cameras[frame.index].unproject(feature_pixels - 0.5)),
            point_indices=self._point_ids.searchsorted(ids),
            fix=frame.fix,
            gps_residual_m=self._alignment.residuals_m.get(frame.index) if self._alignment.origin else None,
        )

    def _write_masks(
        self,
        directory: Path,
        images: Sequence[DatasetImage],
        regions: Mapping[int, np.ndarray],
        mask: np.ndarray | None,
    ) -> None:
        """Write a mask for each image: black on its ignored `regions` and on the user's mask."""
        (directory / "masks").mkdir()
        for image in images:
            layers = [np.where(regions[image.frame], np.uint8(0), np.uint8(255)), *([] if mask is None else [mask])]
            converted = [self._converter.convert_pixels(layer, self._cameras[image.frame]) for layer in layers]
            combined = np.where(np.minimum.reduce(converted) < 128, np.uint8(0), np.uint8(255))
            (directory / image.mask_file).write_bytes(cv2.imencode(".png", combined)[1].tobytes())
