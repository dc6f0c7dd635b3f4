"""Masks of the pixels that are fixed in the image or that move independently, for each keyframe."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.edge_scoring import MIN_RELIABLE_SCORE, EdgeCandidate, EdgeMeasurement
from critcam_ros.pose_graph.view_synthesis import FixedRegionEstimator, Regions, ViewSynthesis, find_moving_pixels

SOURCE_VIEW_COUNT = 2
MIN_EXPLAINED_FRACTION = 0.4


class RegionMasks:
    """The fixed region is pooled over all keyframes of one image shape; the moving region is stored bit-packed."""

    def __init__(self) -> None:
        self._fixed_regions: dict[tuple[int, ...], FixedRegionEstimator] = {}
        self._moving_masks: dict[int, tuple[tuple[int, ...], np.ndarray | None]] = {}

    def add(self, frame: int, view: View, edges: Iterable[tuple[EdgeCandidate, EdgeMeasurement]]) -> None:
        """Estimate a keyframe's regions by view synthesis from the nearest views among its reliable `edges`."""
        reliable = [
            (measurement.edge.ratio + 1 - measurement.edge.overlap, candidate)
            for candidate, measurement in edges
            if measurement.relative_pose and measurement.edge.score > MIN_RELIABLE_SCORE
        ]
        fixed_region = self._fixed_regions.setdefault(view.image.shape, FixedRegionEstimator(view))
        syntheses: list[ViewSynthesis] = []
        for _, candidate in sorted(reliable, key=lambda entry: entry[0])[:SOURCE_VIEW_COUNT]:
            fixed_region.add(candidate.synthesis)
            # Where the static scene is predicted poorly, as beside near trees, a residual is no evidence of motion.
            if candidate.features["explained_share"] > MIN_EXPLAINED_FRACTION:
                syntheses.append(candidate.synthesis)
        packed_mask = None
        if len(syntheses) == SOURCE_VIEW_COUNT and (moving := find_moving_pixels(syntheses)).any():
            packed_mask = np.packbits(moving, axis=1)
        self._moving_masks[frame] = view.image.shape, packed_mask

    def remove(self, frame: int) -> None:
        """Discard a keyframe's moving region."""
        del self._moving_masks[frame]

    def get_regions(self, frame: int | None = None) -> Regions | None:
        """Return the regions of `frame` (default: the newest) at the working size; None for an unknown frame."""
        frame = next(reversed(self._moving_masks), None) if frame is None else frame
        if frame not in self._moving_masks:
            return None
        shape, packed_mask = self._moving_masks[frame]
        fixed = self._fixed_regions[shape].get_mask()
        moving = np.zeros_like(fixed) if packed_mask is None else np.unpackbits(packed_mask, 1, fixed.shape[1]) > fixed
        return Regions(*(cv2.resize(mask.view(np.uint8), shape[::-1]) > 0 for mask in (fixed, moving)))
