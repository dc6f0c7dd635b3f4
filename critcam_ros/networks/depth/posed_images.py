"""Images with poses, the input of depth training, and their extraction from a sequence by the gate and its graph."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.frontend.view import View
from critcam_ros.frontend.working_image import convert_to_8_bit
from critcam_ros.gate.gate import Gate
from critcam_ros.io.frames import Frame
from critcam_ros.pipelines.frame_processing import process_frames

MAX_KEYFRAME_COUNT = 1000  # bounds the memory, at about 0.6 MB per keyframe
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PosedImage:
    """One of a list of images. It shares its world frame and scale with its neighbours."""

    image: np.ndarray  # (height, width, 3) uint8 BGR, at the working size
    camera: Camera  # scaled to `image`
    rotation: np.ndarray  # (3, 3), camera to world
    centre: np.ndarray  # (3,)
    median_depth: float
    static_mask: np.ndarray  # (height, width); False on moving, image-fixed and user-masked pixels
    neighbour_indices: Sequence[int]  # of the images that overlap this one
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # (n, 3) known points, in the camera's frame

    def compute_transform_to(self, other: PosedImage) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3, 3) R and the (3,) t of x_other = R x_self + t."""
        return other.rotation.T @ self.rotation, other.rotation.T @ (self.centre - other.centre)


def resize_to_bgr(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a uint8 or uint16 grey or BGR image as uint8 BGR of `size`, which is (width, height)."""
    resized = convert_to_8_bit(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return cv2.cvtColor(resized, cv2.COLOR_GRAY2BGR) if resized.ndim == 2 else resized


def estimate_posed_images(frames: Iterable[Frame], config: GateConfig) -> list[PosedImage]:
    """Return the gate's first MAX_KEYFRAME_COUNT references, with the poses and the region masks of its graph."""
    keyframes: dict[int, tuple[np.ndarray, View]] = {}
    with closing(Gate(None, replace(config, graph="observe") if config.graph == "off" else config)) as gate:
        graph = gate.graph
        assert graph
        graph.keep_all()
        for frame, decision in process_frames(frames, gate):
            if not decision.becomes_reference:
                continue
            assert frame.image
            view = gate.keyframes[-1].view.copy_without_cache()
            keyframes[decision.frame] = resize_to_bgr(frame.image.decode(), view.image.shape[::-1]), view
            if len(keyframes) == MAX_KEYFRAME_COUNT:
                _logger.warning("using the first %d keyframes; --start and --end select others", MAX_KEYFRAME_COUNT)
                break
        trajectory = graph.trajectory()
    if not keyframes:
        raise InputError("the input has no readable frame with texture; expected a camera that moves through a scene")

    index_by_frame = {pose.frame: index for index, pose in enumerate(trajectory.poses)}
    neighbour_indices: list[list[int]] = [[] for _ in trajectory.poses]
    for edge in trajectory.links:
        first, second = (index_by_frame[frame_number] for frame_number in edge.ends)
        if not edge.wrong:
            neighbour_indices[first].append(second)
            neighbour_indices[second].append(first)
    posed_images = []
    for pose, indices in zip(trajectory.poses, neighbour_indices, strict=True):
        image, view = keyframes[pose.frame]
        static_mask = np.ones(view.image.shape, bool) if view.mask is None else view.mask > 0
        for region in graph.regions(pose.frame) or ():
            static_mask &= ~region
        camera = select_camera(view.camera, gate.camera)
        posed_images.append(PosedImage(image, camera, pose.rotation, pose.centre, pose.depth, static_mask, indices))
    return posed_images


def select_camera(view_camera: Camera, final_camera: Camera | None) -> Camera:
    """Return the gate's final estimate in place of an earlier guess or estimate: the graph is solved with it."""
    if final_camera and final_camera.source == "estimate" and view_camera.source != "calibration":
        with suppress(InputError):  # the estimate does not describe a view of another aspect ratio
            return final_camera.scaled(view_camera.width, view_camera.height)
    return view_camera
