"""A frame at the working size, with its intrinsics and the cached data that derive from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend.black_border import find_content_mask
from critcam_ros.frontend.corner_kernels import estimate_noise_sigma, find_cell_corners
from critcam_ros.frontend.image_kernels import compute_sharpness, halve_padded_image, normalize_image
from critcam_ros.frontend.patch_kernels import measure_contrasts
from critcam_ros.frontend.visibility_kernels import find_contained
from critcam_ros.frontend.working_image import halve_image

CORNER_CELL_COUNT = 115
MIN_CORNER_COUNT = 12
MIN_PEAK_GREY_LEVEL = 24
BORDER_PX = 6
MIN_PATCH_CONTRAST_GREY_LEVELS = 1.0  # below it, quantization makes any two patches similar
MIN_NOISE_GREY_LEVELS = 1.0
MAX_NOISE_GREY_LEVELS = 7.0  # a larger estimate is attributed to fine texture
_UNIT_NOISE_RESPONSE = 1.6e-5  # the largest cv2.cornerMinEigenVal on noise with a sigma of one grey level


@dataclass(eq=False)
class View:
    image: np.ndarray  # (height, width) uint8, C-contiguous
    camera: Camera  # scaled to `image`
    mask: np.ndarray | None = None  # (height, width) uint8; 0 where no corner may lie
    cache: dict[str, Any] = field(default_factory=dict, repr=False)

    def copy_without_cache(self) -> View:
        """Return a view that shares the pixels, and none of the data derived from them."""
        return View(self.image, self.camera, self.mask)

    @cached_property
    def sharpness(self) -> float:
        """The geometric mean of the horizontal and vertical RMS gradients, so that blur along either axis lowers it."""
        return compute_sharpness(self.image)

    @cached_property
    def normalized_image(self) -> np.ndarray:
        """128 * the image / its local mean, whose patches are invariant to exposure. Padded: see image_kernels.py."""
        return normalize_image(self.image, self.half_image)

    @cached_property
    def normalized_half_image(self) -> np.ndarray:
        """Padded too."""
        return halve_padded_image(self.normalized_image)

    @cached_property
    def half_image(self) -> np.ndarray:
        return halve_image(self.image)

    @cached_property
    def content_mask(self) -> np.ndarray | None:
        """(height, width) uint8, 0 on black bars and outside a fisheye's rim; None if there are none."""
        return find_content_mask(self.image)

    @cached_property
    def content_pixel_count(self) -> int:
        """The number of pixels that are neither masked nor on a black border."""
        masks = [mask for mask in (self.mask, self.content_mask) if mask is not None]
        return max(cv2.countNonZero(masks[0] & masks[-1]), 1) if masks else self.image.size

    @cached_property
    def cell_size_px(self) -> int:
        """The side of the grid cells that each give at most one corner. It is even."""
        return 2 * max(3, round(math.sqrt(self.content_pixel_count / CORNER_CELL_COUNT) / 2))

    @cached_property
    def corners(self) -> np.ndarray:
        """(n, 2) float32 Shi-Tomasi corners. One per cell, so that text or a textured object is weighted by area."""
        height, width = self.image.shape
        corner_mask = None
        for mask, margin_px in ((self.mask, BORDER_PX), (self.content_mask, 2 * BORDER_PX)):
            if mask is not None:
                eroded_mask = cv2.erode(mask, np.ones((2 * margin_px + 1,) * 2, np.uint8))
                is_allowed = eroded_mask[: height - 1 : 2, : width - 1 : 2] >= 128
                corner_mask = is_allowed if corner_mask is None else corner_mask & is_allowed
        noise_sigma = min(max(estimate_noise_sigma(self.image), MIN_NOISE_GREY_LEVELS), MAX_NOISE_GREY_LEVELS)
        min_response = _UNIT_NOISE_RESPONSE * noise_sigma**2
        corners = find_cell_corners(self.half_image, corner_mask, self.cell_size_px // 2, BORDER_PX // 2, min_response)
        return corners.compress(measure_contrasts(self.normalized_image, corners) >= MIN_PATCH_CONTRAST_GREY_LEVELS, 0)

    @cached_property
    def corner_bearings(self) -> np.ndarray:
        """(n, 3) unit vectors."""
        return self.camera.unproject(self.corners)

    @cached_property
    def is_textured(self) -> bool:
        """Whether the view can be a reference. A nearly black one has corners only because patches are normalized."""
        return len(self.corners) >= MIN_CORNER_COUNT and int(self.half_image.max()) >= MIN_PEAK_GREY_LEVEL

    @property
    def content_region(self) -> tuple[tuple[int, int], np.ndarray | None]:
        """The image's shape and `content_mask`."""
        return self.image.shape, self.content_mask

    def contains(self, pixels: np.ndarray, margin_px: float = BORDER_PX) -> np.ndarray:
        """Return the (n,) mask of the (n, 2) pixels that lie at least `margin_px` inside the image.

        Pixels on a black border are outside.
        """
        return find_contained(self.content_region, np.ascontiguousarray(pixels, np.float32), margin_px)
