"""Track landmarks from keyframe to keyframe, each against its first patch.

The gate's tracks end at every keyframe. These longer and denser ones give the further edges without matching, and
keep the bundle adjustment from drifting.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.frontend.alignment import Matches, apply_homography
from critcam_ros.frontend.dominant_motion import fit_homography
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.landmark_kernels import TEMPLATE_RADIUS_PX, align_affine_patches

MIN_LANDMARK_DISTANCE_PX = 6
MIN_CORNER_RESPONSE = 1e-4  # of cv2.cornerMinEigenVal at half size
MIN_CORRELATION = 0.9
MAX_CORRECTION_PX = 6.0
MAX_AREA_CHANGE = 3.0
CACHED_KEYFRAME_COUNT = 12  # older keyframes have their templates cut again, from their own image
_TEMPLATE_SIDE_PX = 2 * TEMPLATE_RADIUS_PX + 1
_TEMPLATE_OFFSETS = np.indices((_TEMPLATE_SIDE_PX,) * 2, np.float32).reshape(2, -1)[::-1] - TEMPLATE_RADIUS_PX
_NEIGHBOURHOOD = np.ones((MIN_LANDMARK_DISTANCE_PX + 1,) * 2, np.uint8)  # at half size


class Landmarks(NamedTuple):
    """The landmarks in one keyframe."""

    ids: np.ndarray  # (n,) int32, unique
    pixels: np.ndarray  # (n, 2) float32


class _Patches(NamedTuple):
    ids: np.ndarray  # (n,) int32
    templates: np.ndarray  # (n, side * side) uint8
    warps: np.ndarray  # (n, 2, 3), from the templates to a keyframe

    def select(self, mask: np.ndarray) -> _Patches:
        return _Patches(*(values.compress(mask, axis=0) for values in self))


class LandmarkTracker:
    """For each keyframe call `start_keyframe`, then `track` for each matched earlier one, then `finish_keyframe`.

    Attributes:
        landmarks: By frame number. Those of the current keyframe grow with each call.
    """

    def __init__(self) -> None:
        self.landmarks: dict[int, Landmarks] = {}
        self._patches: dict[int, _Patches] = {}  # least recently used first
        self._landmark_count = 0

    def start_keyframe(self, frame: int, view: View) -> None:
        """Make `view` the current keyframe, without landmarks."""
        self._frame = frame
        self._view = view
        self._image = _smooth_image(view)
        self._set_patches(_cut_patches(self._image, np.empty(0, np.int32), np.empty((0, 2), np.float32)))

    def track(self, other: int, other_view: View, matches: Matches) -> None:
        """Seek the landmarks of the keyframe `other`, where the `matches` from it to the current one predict them."""
        patches = self._patches.pop(other, None) or _cut_patches(_smooth_image(other_view), *self.landmarks[other])
        self._patches[other] = patches
        known_ids = self.landmarks[self._frame].ids
        if len(known_ids):
            patches = patches.select(~np.isin(patches.ids, known_ids))
        if len(patches.ids):
            self._add_patches(_align_patches(patches, matches, self._image))

    def finish_keyframe(self) -> None:
        """Start landmarks at the corners of the current keyframe that have none nearby."""
        pixels = _detect_corners(self._view, self.landmarks[self._frame].pixels)
        ids = np.arange(self._landmark_count, self._landmark_count + len(pixels), dtype=np.int32)
        self._landmark_count += len(pixels)
        self._add_patches(_cut_patches(self._image, ids, pixels))
        while len(self._patches) > CACHED_KEYFRAME_COUNT:
            del self._patches[next(iter(self._patches))]

    def count_shared(self, other: int) -> int:
        """Return how many landmarks of the current keyframe the keyframe `other` has too."""
        return len(np.intersect1d(self.landmarks[other].ids, self.landmarks[self._frame].ids, assume_unique=True))

    def make_matches(self, other: int) -> Matches | None:
        """Return the shared landmarks as matches from the keyframe `other` to the current one, if a homography fits."""
        first = self.landmarks[other]
        second = self.landmarks[self._frame]
        _, first_indices, second_indices = np.intersect1d(
            first.ids, second.ids, assume_unique=True, return_indices=True
        )
        first_pixels = first.pixels[first_indices]
        second_pixels = second.pixels[second_indices]
        motion = fit_homography(first_pixels, second_pixels)
        if motion is None:
            return None
        visible_count = np.count_nonzero(self._view.contains(apply_homography(first.pixels, motion.homography)))
        tracked_ratio = len(first_pixels) / max(visible_count, len(first_pixels))
        corner_indices = np.full(len(first_pixels), -1)
        return Matches(first_pixels, second_pixels, corner_indices, tracked_ratio, motion.homography, motion.plane_mask)

    def remove(self, frame: int) -> None:
        """Discard a keyframe."""
        del self.landmarks[frame]
        self._patches.pop(frame, None)

    def _add_patches(self, patches: _Patches) -> None:
        self._set_patches(_Patches(*map(np.concatenate, zip(self._patches[self._frame], patches, strict=True))))

    def _set_patches(self, patches: _Patches) -> None:
        self._patches[self._frame] = patches
        self.landmarks[self._frame] = Landmarks(patches.ids, patches.warps[:, :, 2].astype(np.float32))


def _smooth_image(view: View) -> np.ndarray:
    return cv2.GaussianBlur(view.image, (3, 3), 0)


def _cut_patches(image: np.ndarray, ids: np.ndarray, pixels: np.ndarray) -> _Patches:
    warps = np.tile(np.eye(2, 3), (len(ids), 1, 1))
    warps[:, :, 2] = pixels
    if not len(ids):
        return _Patches(ids, np.empty((0, _TEMPLATE_SIDE_PX**2), np.uint8), warps)
    map_x = pixels[:, :1] + _TEMPLATE_OFFSETS[0]
    map_y = pixels[:, 1:] + _TEMPLATE_OFFSETS[1]
    return _Patches(ids, cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), warps)


def _detect_corners(view: View, occupied_pixels: np.ndarray) -> np.ndarray:
    """Return the (n, 2) float32 local maxima of the corner response, away from masks, borders and occupied pixels."""
    response = cv2.cornerMinEigenVal(view.half_image, 3)
    height, width = response.shape
    free_mask = np.zeros((height, width), np.uint8)
    free_mask[1:-1, 1:-1] = 1
    for mask in (view.mask, view.content_mask):
        if mask is not None:
            free_mask[mask[: 2 * height : 2, : 2 * width : 2] < 128] = 0
    columns, rows = (occupied_pixels.T / 2).astype(int)
    free_mask[rows, columns] = 0
    response *= cv2.erode(free_mask, _NEIGHBOURHOOD)
    is_peak = (response >= cv2.dilate(response, _NEIGHBOURHOOD)) & (response > MIN_CORNER_RESPONSE)
    rows, columns = np.divmod(np.flatnonzero(is_peak), width)
    return 2 * np.column_stack([columns, rows]).astype(np.float32)


def _align_patches(patches: _Patches, matches: Matches, image: np.ndarray) -> _Patches:
    """Return the patches that align in `image`. Each starts at the homography plus the nearest match's parallax."""
    centres = patches.warps[:, :, 2]
    axis_ends = np.concatenate([centres + patches.warps[:, :, 0], centres + patches.warps[:, :, 1], centres])
    predicted = apply_homography(axis_ends, matches.homography).reshape(3, -1, 2)
    predicted[:2] -= predicted[2]
    nearest_indices = ((matches.first**2).sum(axis=1) / 2 - centres.astype(np.float32) @ matches.first.T).argmin(axis=1)
    predicted[2] += (matches.second - apply_homography(matches.first, matches.homography))[nearest_indices]
    warps = predicted.transpose(1, 2, 0).copy()
    correlations = align_affine_patches(image, patches.templates, warps)
    areas = warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0]
    is_tracked = (correlations > MIN_CORRELATION) & (areas > 1 / MAX_AREA_CHANGE) & (areas < MAX_AREA_CHANGE)
    is_tracked &= np.abs(warps[:, :, 2] - predicted[2]).max(axis=1) < MAX_CORRECTION_PX
    return patches._replace(warps=warps).select(is_tracked)
