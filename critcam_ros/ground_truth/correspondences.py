"""SIFT matches and Lucas-Kanade tracks for the reference methods and the scene depth, independent of the gate's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.camera.model import Camera

MAX_SIDE_PX = 1280
_LOWE_RATIO = 0.8
_MAX_FORWARD_BACKWARD_ERROR_PX = 0.5
BearingPairs = tuple[np.ndarray, np.ndarray]  # (n, 3) unit bearings in each of two views


def limit_image_size(image: np.ndarray, camera: Camera, max_side_px: int = MAX_SIDE_PX) -> tuple[np.ndarray, Camera]:
    """Return the grey image, downscaled if a side exceeds `max_side_px`, and the camera at that size."""
    if (scale := max_side_px / max(image.shape)) < 1:
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return image, camera.scaled(image.shape[1], image.shape[0])


@dataclass(frozen=True, eq=False)
class SiftFeatures:
    bearings: np.ndarray  # (n, 3)
    descriptors: np.ndarray  # (n, 128)

    @classmethod
    def extract(cls, image: np.ndarray, camera: Camera, max_count: int = 2000) -> SiftFeatures:
        """Return the strongest features of a uint8 grey image."""
        keypoints, descriptors = cv2.SIFT_create(max_count).detectAndCompute(image, None)
        return cls(camera.unproject(np.array([keypoint.pt for keypoint in keypoints])), descriptors)

    def match(self, other: SiftFeatures) -> BearingPairs:
        """Return the bearings, in this view and in `other`, of the matches that pass Lowe's ratio test."""
        if min(len(self.bearings), len(other.bearings)) < 2:
            return self.bearings[:0], other.bearings[:0]
        query = self.descriptors
        train = other.descriptors
        # One matrix product is several times as fast as cv2.BFMatcher.
        squared_distances = np.sum(query**2, axis=1)[:, None] + np.sum(train**2, axis=1) - 2 * query @ train.T
        query_indices = np.arange(len(query))
        train_indices = squared_distances.argmin(axis=1)
        nearest_squared_distances = squared_distances[query_indices, train_indices]
        squared_distances[query_indices, train_indices] = np.inf
        is_distinct = nearest_squared_distances < _LOWE_RATIO**2 * squared_distances.min(axis=1)
        return self.bearings[is_distinct], other.bearings[train_indices[is_distinct]]


class KltTracker:
    """Tracks the corners of one uint8 grey image from frame to frame, while they pass a forward-backward check."""

    def __init__(self, image: np.ndarray, camera: Camera, max_corner_count: int = 300) -> None:
        corners = cv2.goodFeaturesToTrack(image, max_corner_count, 0.01, max(image.shape) / 64)
        self._points = np.empty((0, 2), np.float32) if corners is None else corners[:, 0]
        self._previous_image = image
        self._camera = camera
        self._initial_bearings = camera.unproject(self._points)

    def track(self, image: np.ndarray) -> BearingPairs:
        """Return the bearings of the surviving tracks in the initial image and in `image`."""
        if len(self._points):
            forward, status, _ = cv2.calcOpticalFlowPyrLK(self._previous_image, image, self._points, None)
            backward = cv2.calcOpticalFlowPyrLK(
                image,
                self._previous_image,
                forward,
                self._points.copy(),
                maxLevel=1,
                flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
            )[0]
            errors_px = np.hypot(*(backward - self._points).T)
            is_tracked = (status[:, 0] == 1) & (errors_px < _MAX_FORWARD_BACKWARD_ERROR_PX)
            self._points = forward[is_tracked]
            self._initial_bearings = self._initial_bearings[is_tracked]
        self._previous_image = image
        return self._initial_bearings, self._camera.unproject(self._points)


class RayIntersections(NamedTuple):
    """(n,) arrays. The ranges are signed, in the unit of the translation."""

    first_ranges: np.ndarray
    second_ranges: np.ndarray
    triangulation_angles_rad: np.ndarray
    epipolar_errors_rad: np.ndarray  # of the second bearing from the epipolar plane of the first


def intersect_rays(
    first: np.ndarray, second: np.ndarray, rotation: np.ndarray, translation: np.ndarray
) -> RayIntersections:
    """Return the closest approach of the (n, 3) unit bearings `first` and `second`, under x2 = R x1 + t."""
    rotated = first @ rotation.T
    normals = np.cross(rotated, second)
    squared_sines = np.maximum(np.sum(normals**2, axis=1), 1e-24)
    first_ranges, second_ranges = (
        np.sum(np.cross(bearings, translation) * normals, axis=1) / squared_sines for bearings in (second, rotated)
    )
    angles_rad = np.arctan2(np.sqrt(squared_sines), np.sum(rotated * second, axis=1))
    epipolar_normal_lengths = np.maximum(np.linalg.norm(np.cross(rotated, translation), axis=1), 1e-12)
    epipolar_errors_rad = np.abs(normals @ translation) / epipolar_normal_lengths
    return RayIntersections(first_ranges, second_ranges, angles_rad, epipolar_errors_rad)
