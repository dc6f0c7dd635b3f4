"""Lucas-Kanade alignment of a reference's patches in another view. No frames are chained, so there is no drift."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from critcam_ros.frontend.dominant_motion import (
    HOMOGRAPHY_THRESHOLD_PX,
    MAX_COMPACT_AREA_RATIO,
    MIN_GROUP_SIZE,
    find_dominant_motion,
    has_constant_scale,
)
from critcam_ros.frontend.patch_kernels import PatchTemplates
from critcam_ros.frontend.point_kernels import compute_extent, fit_off_plane_warp, measure_motion
from critcam_ros.frontend.view import BORDER_PX, View
from critcam_ros.frontend.visibility_kernels import compute_region_overlap, select_tracked, select_visible

MIN_MATCH_COUNT = 10
MAX_LOCALIZED_TRACKED_RATIO = 0.6


@dataclass(eq=False)
class Matches:
    """Correspondences between two views, in working-size pixels."""

    first: np.ndarray  # (n, 2)
    second: np.ndarray  # (n, 2)
    corner_indices: np.ndarray  # (n,) into the first view's corners; -1 for other points, which come last
    tracked_ratio: float  # aligned points / points that were predicted to be visible
    homography: np.ndarray  # (3, 3), first view to second, of the scene's dominant plane
    plane_mask: np.ndarray  # (n,) the inliers of `homography`
    image_fixed_mask: np.ndarray | None = None  # (n,) on a text overlay or the airframe; None if there are none
    # The matches lie in one compact region: the last visible part of the scene, or an object moving with the camera.
    is_localized: bool = False
    visible_points: np.ndarray | None = None  # (m, 2) the first view's points that were predicted to be visible
    history: tuple[Matches, ...] = ()  # from the same first view to some earlier frames of a video, oldest first

    def __len__(self) -> int:
        return len(self.first)

    @property
    def corner_count(self) -> int:
        """The number of matches that are corners of the first view."""
        return len(self) if self.corner_indices[-1] >= 0 else int(np.count_nonzero(self.corner_indices >= 0))

    @property
    def is_stationary(self) -> bool:
        """Whether the homography moves every point by less than one pixel."""
        return measure_motion(np.ascontiguousarray(self.first, np.float32), self.homography)[1] < 1

    def exclude_image_fixed(self) -> Matches:
        """Return the matches outside `image_fixed_mask`, or all matches if those are too few."""
        if self.image_fixed_mask is None or np.count_nonzero(mask := ~self.image_fixed_mask) < MIN_MATCH_COUNT:
            return self
        return replace(
            self,
            first=self.first.compress(mask, 0),
            second=self.second.compress(mask, 0),
            corner_indices=self.corner_indices[mask],
            plane_mask=self.plane_mask[mask],
            image_fixed_mask=None,
        )


def apply_homography(pixels: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Return (n, 2) float pixels mapped by a (3, 3) homography."""
    return cv2.perspectiveTransform(pixels[None], homography)[0]


def compute_overlap(first: View, second: View, homography: np.ndarray) -> float:
    """Return the fraction of the first view that a (3, 3) homography maps into the second."""
    return compute_region_overlap(first.content_region, second.content_region, np.ascontiguousarray(homography, float))


class PatchAligner:
    """Aligns the patches around a reference's corners and (n, 2) `extra_points`, prewarped by a homography."""

    def __init__(self, reference: View, extra_points: np.ndarray | None = None) -> None:
        self.reference = reference
        self.points = reference.corners if extra_points is None else np.vstack([reference.corners, extra_points])
        self._templates = PatchTemplates(reference.normalized_image, reference.normalized_half_image, self.points)
        self._enabled_mask = np.ones(len(self.points), bool)

    def disable_points(self, indices: np.ndarray) -> None:
        """Exclude the points at `indices` from all later alignments."""
        self._enabled_mask[indices] = False

    def align(self, view: View, homography: np.ndarray, initial_points: np.ndarray) -> Matches | None:
        """Return the matches from the reference to `view`; None if too few patches align.

        Args:
            homography: (3, 3), reference to `view`; predicts the appearance of the patches.
            initial_points: (n, 2) float32, the predicted position of each of `points` in `view`.
        """
        region = view.content_region
        visible_indices, visible_points, predicted = select_visible(
            region, BORDER_PX, self.points, initial_points, self._enabled_mask
        )
        if len(visible_indices) < MIN_MATCH_COUNT:
            return None
        image = view.normalized_image
        result = self._templates.align(image, view.normalized_half_image, homography, visible_indices, initial_points)
        # Near points grow and shear more than the dominant plane, so they get an affine warp of their own.
        fit = fit_off_plane_warp(visible_points, predicted, homography, HOMOGRAPHY_THRESHOLD_PX, MIN_GROUP_SIZE)
        if fit:
            warp, off_plane_mask = fit
            self._templates.realign(image, warp, visible_indices, initial_points, off_plane_mask, result)
        corner_indices, first, second, visible_corner_count, tracked_corner_count = select_tracked(
            region, BORDER_PX, visible_indices, visible_points, result[0], len(self.reference.corners)
        )
        if len(first) < MIN_MATCH_COUNT or not (
            motion := find_dominant_motion(first, second, view.content_pixel_count)
        ):
            return None
        plane_mask = motion.plane_mask
        is_localized = (
            tracked_corner_count < MAX_LOCALIZED_TRACKED_RATIO * visible_corner_count
            and self._is_compact(visible_points[:visible_corner_count], first, plane_mask)
            and has_constant_scale(first[plane_mask], second[plane_mask])
        )
        return Matches(
            first=first,
            second=second,
            corner_indices=corner_indices,
            tracked_ratio=len(first) / len(visible_indices),
            homography=motion.homography,
            plane_mask=plane_mask,
            image_fixed_mask=motion.image_fixed_mask,
            is_localized=is_localized,
            visible_points=visible_points,
        )

    def _is_compact(self, visible_corners: np.ndarray, tracked_points: np.ndarray, plane_mask: np.ndarray) -> bool:
        """Return whether most of the (n, 2) `tracked_points` lie in one region that is small among the corners."""
        if 3 * np.count_nonzero(plane_mask) < 2 * len(tracked_points):
            return False
        visible_area = compute_extent(visible_corners) if len(visible_corners) >= MIN_MATCH_COUNT else 0
        max_area = min(MAX_COMPACT_AREA_RATIO * self.reference.content_pixel_count, visible_area / 2)
        return compute_extent(tracked_points, plane_mask) < max_area
