"""Detect the black border around an image's content: letterbox and pillarbox bars, or a fisheye's rim."""

from __future__ import annotations

import cv2
import numpy as np

MAX_BLACK_GREY_LEVEL = 20  # video black is 16 if the range was not expanded
MIN_FILLED_FRACTION = 0.9
MIN_CONTENT_FRACTION = 0.15


def find_content_mask(image: np.ndarray) -> np.ndarray | None:
    """Return a uint8 mask of a (height, width) uint8 image's content, or None if it has no black border.

    A border leaves a centred, convex content that is not black itself. An object on a black background does not.
    """
    if max(image.item(1, 1), image.item(1, -2), image.item(-2, 1), image.item(-2, -2)) > MAX_BLACK_GREY_LEVEL:
        return None
    is_bright = cv2.compare(image, MAX_BLACK_GREY_LEVEL, cv2.CMP_GT)
    bright_count = cv2.countNonZero(is_bright)
    if bright_count < MIN_CONTENT_FRACTION * image.size:
        return None
    symmetric = is_bright | cv2.flip(is_bright, -1)
    contours, _ = cv2.findContours(symmetric, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    mask = cv2.fillConvexPoly(np.zeros_like(image), cv2.convexHull(np.concatenate(contours)), (255,))
    return mask if bright_count > MIN_FILLED_FRACTION * cv2.countNonZero(mask) else None
