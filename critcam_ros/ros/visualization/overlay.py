"""The overlay image: the current frame with its tracks, the decision and advice for the pilot."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from critcam_ros.classification.verdict import Verdict
from critcam_ros.gate.decision import Decision
from critcam_ros.ros.diagnostics.advice import PAUSED, Advice

if TYPE_CHECKING:
    from critcam_ros.frontend.matching import Matches
    from critcam_ros.pose_graph.view_synthesis import Regions

Colour = tuple[int, int, int]  # blue, green, red
# These are distinguishable with red-green colour blindness.
VERDICT_COLOURS: dict[Verdict, Colour] = {
    Verdict.GOOD: (140, 215, 40),
    Verdict.SHORT_BASELINE: (66, 228, 240),
    Verdict.ROTATION: (30, 110, 245),
    Verdict.STATIC: (233, 180, 86),
    Verdict.UNKNOWN: (170, 170, 170),
}
FIXED_REGION_COLOUR = (200, 90, 20)
MOVING_REGION_COLOUR = (190, 60, 230)
WHITE = (245, 245, 245)
GREY = (80, 80, 80)
BLACK = (32, 32, 32)
# At this size a message is about 400 kB, which fits Fast DDS's default shared memory segment.
OVERLAY_WIDTH_PX = 400
MAX_IMAGE_HEIGHT_PX = 300
PLACEHOLDER_HEIGHT_PX = 120  # replaces the image of an unreadable frame
TEXT_ROW_HEIGHT_PX = 22
MARGIN_PX = 6
MAX_MOVING_REGION_AGE_NS = 10**9  # moving regions are detected only at keyframes, and soon become stale
FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE = 0.45


def draw_overlay(
    image: np.ndarray | None,
    decision: Decision,
    advice: Advice,
    matches: Matches | None = None,
    regions: Regions | None = None,
) -> np.ndarray:
    """Return the (height, OVERLAY_WIDTH_PX, 3) uint8 BGR overlay.

    `image` is the (height, width) uint8 working image, to which `matches` and `regions` refer, or None.
    """
    colour = VERDICT_COLOURS[decision.verdict]
    tinted_masks = [(regions.fixed, FIXED_REGION_COLOUR)] if regions else []
    if regions and decision.stamp_ns - (decision.reference_stamp_ns or 0) <= MAX_MOVING_REGION_AGE_NS:
        tinted_masks.append((regions.moving, MOVING_REGION_COLOUR))
    if image is None:
        thumbnail = np.zeros((PLACEHOLDER_HEIGHT_PX, OVERLAY_WIDTH_PX, 3), np.uint8)
    else:
        thumbnail = _draw_thumbnail(image, colour, matches, tinted_masks)
    left = (OVERLAY_WIDTH_PX - thumbnail.shape[1]) // 2
    right = OVERLAY_WIDTH_PX - thumbnail.shape[1] - left
    canvas = cv2.copyMakeBorder(
        thumbnail, TEXT_ROW_HEIGHT_PX, 2 * TEXT_ROW_HEIGHT_PX, left, right, cv2.BORDER_CONSTANT, value=BLACK
    )

    canvas[:TEXT_ROW_HEIGHT_PX] = colour
    probability_text = "" if decision.probability is None else f"  p {decision.probability:.2f}"
    _draw_text(canvas, decision.verdict.replace("_", " ").upper() + probability_text, MARGIN_PX, 0, BLACK)
    _draw_text(canvas, f"{decision.action}: {decision.reason}", -MARGIN_PX, 0, BLACK)

    gauge_top = len(canvas) - 2 * TEXT_ROW_HEIGHT_PX
    progress_columns = (180, 286, OVERLAY_WIDTH_PX - MARGIN_PX)
    _draw_gauge(canvas, "overlap", decision.overlap, (MARGIN_PX, 62, 165), gauge_top, WHITE)
    _draw_gauge(canvas, "next keyframe", decision.progress, progress_columns, gauge_top, VERDICT_COLOURS[Verdict.GOOD])

    if advice.is_warning:
        canvas[-TEXT_ROW_HEIGHT_PX:] = VERDICT_COLOURS[Verdict.ROTATION]
    _draw_text(canvas, advice.text, MARGIN_PX, gauge_top + TEXT_ROW_HEIGHT_PX, BLACK if advice.is_warning else WHITE)
    return canvas


def draw_paused_overlay() -> np.ndarray:
    """Return the (height, OVERLAY_WIDTH_PX, 3) uint8 BGR image that replaces the overlay while the gate is paused."""
    canvas = np.full((PLACEHOLDER_HEIGHT_PX, OVERLAY_WIDTH_PX, 3), BLACK, np.uint8)
    canvas[:TEXT_ROW_HEIGHT_PX] = VERDICT_COLOURS[Verdict.UNKNOWN]
    _draw_text(canvas, "PAUSED  nothing is judged or recorded", MARGIN_PX, 0, BLACK)
    _draw_text(canvas, PAUSED.text, MARGIN_PX, PLACEHOLDER_HEIGHT_PX - TEXT_ROW_HEIGHT_PX, WHITE)
    return canvas


def _draw_thumbnail(
    image: np.ndarray, track_colour: Colour, matches: Matches | None, tinted_masks: list[tuple[np.ndarray, Colour]]
) -> np.ndarray:
    height, width = image.shape
    scale = min(OVERLAY_WIDTH_PX / width, MAX_IMAGE_HEIGHT_PX / height)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    thumbnail = cv2.cvtColor(cv2.convertScaleAbs(cv2.resize(image, size), alpha=0.8), cv2.COLOR_GRAY2BGR)
    for mask, tint in tinted_masks:
        scaled_mask = cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
        thumbnail[scaled_mask] = thumbnail[scaled_mask] // 2 + np.array(tint, np.uint8) // 2
    if matches is not None and len(matches.first):
        tracks = np.rint((np.stack([matches.first, matches.second], 1) + 0.5) * scale - 0.5).astype(np.int32, "C")
        line_layer = cv2.polylines(thumbnail.copy(), list(tracks), False, track_colour, 1, cv2.LINE_AA)
        thumbnail = cv2.addWeighted(thumbnail, 0.5, line_layer, 0.5, 0)
        end_points = tracks[:, 1:].repeat(2, axis=1)  # a line of zero length is drawn as a dot
        cv2.polylines(thumbnail, list(end_points), False, track_colour, 4, cv2.LINE_AA)
    return thumbnail


def _draw_text(canvas: np.ndarray, text: str, x: int, top: int, colour: Colour) -> None:
    """A negative `x` is the offset of the text's end from the right edge."""
    if x < 0:
        x += OVERLAY_WIDTH_PX - cv2.getTextSize(text, FONT, FONT_SCALE, 1)[0][0]
    cv2.putText(canvas, text, (x, top + 15), FONT, FONT_SCALE, colour, 1, cv2.LINE_AA)


def _draw_gauge(
    canvas: np.ndarray, label: str, fraction: float | None, columns: tuple[int, int, int], top: int, colour: Colour
) -> None:
    label_x, start_x, end_x = columns
    _draw_text(canvas, label, label_x, top, WHITE)
    bar = canvas[top + 7 : top + 16, start_x:end_x]
    bar[:] = GREY
    bar[:, : round(min(max(fraction or 0.0, 0.0), 1.0) * (end_x - start_x))] = colour
