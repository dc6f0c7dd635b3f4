"""The cost terms of a chain of frames. Lengths are those of export.path_length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from critcam_ros.gate.decision import Decision

BLUR_WEIGHT = 3.0  # in squared mean gaps, for a frame of sharpness 0
SHARPNESS_WINDOW_RADIUS = 5  # candidates
CRITICAL_FRAME_COST = 0.15  # in squared mean gaps, for a frame without a proven baseline to its reference


def compute_gap_costs(gaps: np.ndarray) -> np.ndarray:
    """Return the cost of each distance between consecutive frames. It is convex, so even gaps minimize the sum."""
    return gaps**2


def compute_margin_costs(margins: np.ndarray) -> np.ndarray:
    """Return the cost of each distance from an end of the path to its nearest frame. The optimum is half a gap."""
    return 2 * compute_gap_costs(margins)


def compute_blur_costs(candidates: Sequence[Decision]) -> np.ndarray:
    """Return (n,) costs: 0 for the sharpest in its window, up to BLUR_WEIGHT.

    They are relative to the neighbours, so that a range in which all frames are blurred is still covered.
    """
    sharpness = np.array([decision.sharpness or 0.0 for decision in candidates]) + 1e-9
    padded = np.pad(sharpness, SHARPNESS_WINDOW_RADIUS, mode="edge")
    local_maxima = np.lib.stride_tricks.sliding_window_view(padded, 2 * SHARPNESS_WINDOW_RADIUS + 1).max(axis=1)
    return BLUR_WEIGHT * (1 - sharpness / local_maxima)
