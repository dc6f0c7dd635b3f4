"""Predict one view from another by pose and depth. The photometric error verifies a pose without labels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend.view import View
from critcam_ros.geometry.robust import compute_median
from critcam_ros.pose_graph.edges import estimate_inverse_ranges
from critcam_ros.pose_graph.photometric_kernels import SSIM_C2, WINDOW_SIZE_PX, compute_photometric_error

# Sizes in pixels refer to the half-size images.
GRID_STEP_PX = 6  # the warp is exact on this grid, and interpolated between its points
MIN_OBJECT_SIZE_PX = 7
MAX_EXPLAINED_ERROR = 0.12
MIN_UNEXPLAINED_ERROR = 0.22
# The factors of the interpolated inverse range that are tried for a static scene, the most probable first.
INVERSE_RANGE_FACTORS = (1.15, 0.87, 1.3, 0.75, 1.5, 0.62, 1.75, 0.48, 2.0, 0.28, 2.35, 0.0, 2.75, 3.2)
MAX_MOVING_FRACTION = 0.35
MIN_FIXED_VOTES = 2.5
VOTE_DECAY = 0.95
_UINT8_TO_UNIT_RANGE = np.float32(1 / 255)


class Regions(NamedTuple):
    """(height, width) boolean masks at the working size."""

    fixed: np.ndarray  # fixed in the image: the airframe, text overlays
    moving: np.ndarray  # independently moving objects


class ViewSynthesis:
    """The first view warped into the second, at half the working size.

    Args:
        rotation: (3, 3) R of x_second = R x_first + t.
        translation: (3,) t; None for a pure rotation.
        bearings: The (n, 3) matched bearings in either view, between which the depth is interpolated.

    Attributes:
        visible: The mask of the second view's pixels that are inside the first view.
        error: The photometric error at each pixel, after gain compensation.
        textured_mask: The pixels with enough contrast to reveal an incorrect warp.
    """

    def __init__(
        self,
        first: View,
        second: View,
        rotation: np.ndarray,
        translation: np.ndarray | None = None,
        bearings: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._source = first.half_image * _UINT8_TO_UNIT_RANGE
        self._target = second.half_image * _UINT8_TO_UNIT_RANGE
        self.textured_mask = _get_textured_mask(second)
        self._source_camera = first.camera
        height, width = self._target.shape
        self._grid_shape = height // GRID_STEP_PX, width // GRID_STEP_PX
        rays = _make_grid_rays(second.camera, *self._grid_shape)
        self._rotated_rays = rays @ rotation
        self._parallax_offsets = np.zeros_like(rays)
        if translation is not None and bearings is not None:
            inverse_translation = -translation @ rotation
            inverse_ranges = estimate_inverse_ranges(bearings[1] @ rotation, bearings[0], inverse_translation)
            grid_inverse_ranges = interpolate_inverse_ranges(bearings[1], inverse_ranges, rays)
            self._parallax_offsets = grid_inverse_ranges[:, None] * inverse_translation
        predicted, self.visible = self._warp_source(1.0)
        visible = self.visible.view(np.uint8)
        self._gain = (cv2.mean(self._target, visible)[0] + 1e-4) / (cv2.mean(predicted, visible)[0] + 1e-4)
        self.error = compute_photometric_error(predicted * self._gain, self._target)

    @cached_property
    def unwarped_error(self) -> np.ndarray:
        """The photometric error of the identity warp."""
        return compute_photometric_error(cv2.resize(self._source, self._target.shape[::-1]), self._target)

    def compute_features(self) -> dict[str, float]:
        """Return the photometric inputs of the edge model, by the names in its file."""
        informative_mask = self.visible & self.textured_mask
        informative_count = np.count_nonzero(informative_mask)
        explained_count = np.count_nonzero((self.error < MAX_EXPLAINED_ERROR) & informative_mask)
        return {
            "photometric_error": cv2.mean(self.error, informative_mask.view(np.uint8))[0] if informative_count else 0.5,
            "explained_share": explained_count / max(informative_count, 1),
            "visible_share": np.count_nonzero(self.visible) / self.visible.size,
        }

    def find_unexplained(self, candidate_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the candidate pixels that no depth explains. The search also removes small regions."""
        for factor in INVERSE_RANGE_FACTORS if self._parallax_offsets.any() else ():
            candidate_mask = _open_mask(candidate_mask, MIN_OBJECT_SIZE_PX)
            left, top, width, height = cv2.boundingRect(candidate_mask.view(np.uint8))
            if not width:
                break
            margin = WINDOW_SIZE_PX[0] - 1  # the reach of the error's window and of its smoothing
            window = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
            predicted, visible = self._warp_source(factor, window)
            error = compute_photometric_error(predicted * self._gain, self._target[window])
            candidate_mask[window] &= ~visible | _threshold_error(error)
        return candidate_mask

    def _warp_source(
        self, inverse_range_factor: float, window: tuple[slice, slice] = np.s_[0:, 0:]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the predicted image and its visibility mask, in a window of the target."""
        source_rays = self._rotated_rays + inverse_range_factor * self._parallax_offsets
        pixels = np.minimum(np.maximum(self._source_camera.project(source_rays) * 0.5 - 0.25, -1e3), 1e4)
        grid = pixels.reshape(self._grid_shape[0] + 2, -1, 2).astype(np.float32)
        scale_x = self._grid_shape[1] / self._target.shape[1]
        scale_y = self._grid_shape[0] / self._target.shape[0]
        offset_x = (window[1].start + 0.5) * scale_x + 0.5
        offset_y = (window[0].start + 0.5) * scale_y + 0.5
        image_to_grid = np.array([[scale_x, 0, offset_x], [0, scale_y, offset_y]])
        size = self._target[window].shape[::-1]
        source_map = cv2.warpAffine(grid, image_to_grid, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        visible = cv2.inRange(source_map, (1, 1), tuple(side - 2.0 for side in self._source.shape[::-1])) > 0
        return cv2.remap(self._source, source_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), visible


class FixedRegionEstimator:
    """Accumulates, over many pairs, the mask where the unwarped image is a better prediction than the warped one."""

    def __init__(self, view: View) -> None:
        self._votes = np.zeros((2, *view.half_image.shape), np.float32)  # for and against
        self._mask: np.ndarray | None = None

    def add(self, synthesis: ViewSynthesis) -> None:
        """Add the votes of one pair."""
        unwarped_error = synthesis.unwarped_error
        is_unexplained = ~synthesis.visible | (synthesis.error > MIN_UNEXPLAINED_ERROR)
        is_fixed = (unwarped_error < MAX_EXPLAINED_ERROR) & is_unexplained
        votes = np.array([is_fixed & synthesis.textured_mask, unwarped_error > MIN_UNEXPLAINED_ERROR])
        self._votes *= 1 - np.float32(1 - VOTE_DECAY) * (votes[0] | votes[1])
        self._votes += votes
        self._mask = None

    def get_mask(self) -> np.ndarray:
        """Return the half-size mask of the image-fixed pixels."""
        if self._mask is None:
            is_fixed = self._votes[0] > np.maximum(MIN_FIXED_VOTES, 2 * self._votes[1])
            self._mask = _close_and_dilate(_open_mask(is_fixed, 3))
        return self._mask


def find_moving_pixels(syntheses: Sequence[ViewSynthesis]) -> np.ndarray:
    """Return the half-size mask of the pixels that neither a static scene nor the identity warp explains.

    `syntheses` predict one view from several sources. A single source would also mark an object's previous position.
    """
    candidate_mask = np.logical_and.reduce(
        [
            synthesis.visible & _threshold_error(synthesis.error) & _threshold_error(synthesis.unwarped_error)
            for synthesis in syntheses
        ]
    )
    for synthesis in syntheses:
        candidate_mask = synthesis.find_unexplained(candidate_mask)
    moving_mask = _close_and_dilate(_open_mask(candidate_mask, MIN_OBJECT_SIZE_PX))
    # If a large fraction of the image appears to move, the pose is probably that of the object.
    return moving_mask & (moving_mask.mean() < MAX_MOVING_FRACTION)


def _get_textured_mask(view: View) -> np.ndarray:
    """Return the half-size mask of the pixels with contrast. The view caches it, as several edges end at a view."""
    if "textured_mask" not in view.cache:
        image = view.half_image * _UINT8_TO_UNIT_RANGE
        variance = cv2.blur(image * image, WINDOW_SIZE_PX) - cv2.blur(image, WINDOW_SIZE_PX) ** 2
        view.cache["textured_mask"] = variance > min(SSIM_C2 / 2, compute_median(variance[::3, ::3].ravel()))
    return view.cache["textured_mask"]


def _threshold_error(error: np.ndarray) -> np.ndarray:
    return cv2.blur(error, WINDOW_SIZE_PX) > MIN_UNEXPLAINED_ERROR


def _open_mask(mask: np.ndarray, size_px: int) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((size_px, size_px), np.uint8)) > 0


def _close_and_dilate(mask: np.ndarray) -> np.ndarray:
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    return cv2.dilate(closed, np.ones(WINDOW_SIZE_PX, np.uint8)) > 0


@lru_cache(maxsize=8)
def _make_grid_rays(camera: Camera, row_count: int, column_count: int) -> np.ndarray:
    """Return the bearings of the grid's cell centres, padded by one cell so that the border is not extrapolated."""
    x = (np.arange(-1, column_count + 1) + 0.5) * (camera.width // 2 * 2) / column_count - 0.5
    y = (np.arange(-1, row_count + 1) + 0.5) * (camera.height // 2 * 2) / row_count - 0.5
    return camera.unproject(np.dstack(np.meshgrid(x, y)))


def interpolate_inverse_ranges(bearings: np.ndarray, inverse_ranges: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return the inverse ranges along `rays`: a plane fit, plus its residuals by inverse distance weighting."""
    plane = np.linalg.lstsq(bearings, inverse_ranges, rcond=None)[0]  # a plane's inverse range is linear in the bearing
    distances = 1.0002 - rays.astype(np.float32) @ bearings.T.astype(np.float32)
    weights = 1 / (distances * distances * distances)
    residuals = inverse_ranges - bearings @ plane
    weighted_sums, total_weights = np.array([residuals, np.ones(len(residuals))], np.float32) @ weights.T
    return np.maximum(rays @ plane + weighted_sums / total_weights, 0)
