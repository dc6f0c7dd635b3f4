"""The report's charts as SVG path data. Frames are binned into columns, so the size is independent of the run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.classification.verdict import VERDICTS, Verdict
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.gate.decision import Action

CHART_WIDTH = 1000  # SVG units; the height is 100
MAX_TICK_COUNT = 8
_TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_METRIC_CAPTIONS = {
    "probability": "Probability of good",
    "overlap": "Overlap with the reference",
    "parallax_deg": "Parallax, degrees",
    "sharpness": "Sharpness",
    "inliers": "Inliers",
    "D": "D: depth in baselines",
    "K": "K: roundness",
    "V": "V: volume",
}
_LOGARITHMIC_METRICS = ("D", "K", "V")
_UNIT_INTERVAL_METRICS = ("probability", "overlap")


class Curve(NamedTuple):
    """One metric over time, with the limits of its vertical axis."""

    caption: str
    minimum: float
    maximum: float
    path_data: str


class Timeline:
    """The charts of a table with at least one row. The x axis is time or, if all stamps are equal, the row index."""

    def __init__(self, table: DecisionTable) -> None:
        self._table = table
        self._duration_s = table.times_s[-1]
        fractions = np.array(table.times_s) / self._duration_s if self._duration_s else np.linspace(0, 1, len(table))
        self._frame_width = CHART_WIDTH / min(len(table), CHART_WIDTH)
        self._left_edges = fractions * (CHART_WIDTH - self._frame_width)
        self._columns = self._left_edges.round().astype(int)

    def make_verdict_paths(self) -> dict[Verdict, str]:
        """Return the path data of each verdict, for a stacked chart of the verdicts' fractions in each column."""
        bins = self._columns * len(VERDICTS) + list(map(VERDICTS.index, self._table.verdicts))
        counts = np.bincount(bins, minlength=CHART_WIDTH * len(VERDICTS)).reshape(CHART_WIDTH, -1)
        paths = dict.fromkeys(VERDICTS, "")
        for x in np.flatnonzero(counts.any(axis=1)):
            heights = 100 * counts[x] / counts[x].sum()
            for verdict, height, top in zip(VERDICTS, heights, 100 - heights.cumsum(), strict=True):
                if height:
                    paths[verdict] += f"M{x} {top:.0f}h{self._frame_width + 1:.1f}v{height:.0f}H{x}z"
        return paths

    def make_action_path(self, action: Action) -> str:
        """Return the path data of a vertical line in each column that has a frame with this action."""
        has_action = [row_action == action for row_action in self._table.actions]
        return "".join(f"M{x + self._frame_width / 2:.1f} 0v100" for x in np.unique(self._columns[has_action]))

    def compute_span(self, first_frame: int, last_frame: int) -> tuple[float, float]:
        """Return the left edge and the width of a frame range, in SVG units."""
        first_x = self._left_edges[self._table.find_row_index(first_frame)]
        last_x = self._left_edges[self._table.find_row_index(last_frame)]
        return round(first_x, 1), round(last_x - first_x + self._frame_width, 1)

    def make_curves(self) -> list[Curve]:
        """Return a curve for each metric that was measured: one line per column, from its minimum to its maximum."""
        curves = []
        for name, caption in _METRIC_CAPTIONS.items():
            is_logarithmic = name in _LOGARITHMIC_METRICS
            values = np.array(self._table.metrics[name], float)
            is_valid = np.isfinite(values) & (values > 0 if is_logarithmic else True)
            if not is_valid.any():
                continue
            values = values[is_valid]
            minimum = values.min() if is_logarithmic else 0.0
            maximum = 1.0 if name in _UNIT_INTERVAL_METRICS else values.max()
            scale = np.log if is_logarithmic else np.asarray
            y = 97 - 94 * (scale(values) - scale(minimum)) / max(scale(maximum) - scale(minimum), 1e-12)
            columns, starts = np.unique(self._columns[is_valid], return_index=True)
            lines = zip(columns, np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts), strict=True)
            path_data = "".join(f"M{x + self._frame_width / 2:.1f} {top:.0f}V{bottom:.0f}" for x, top, bottom in lines)
            curves.append(Curve(caption, minimum, maximum, path_data))
        return curves

    def compute_ticks(self) -> list[tuple[float, float]]:
        """Return round times in seconds, each with its x in percent of the width."""
        if not self._duration_s:
            return []
        steps_s = (step_s for step_s in _TICK_STEPS_S if self._duration_s / step_s <= MAX_TICK_COUNT)
        times_s = np.arange(0, 0.95 * self._duration_s, next(steps_s, self._duration_s / MAX_TICK_COUNT))
        percent_per_s = 100 * (1 - self._frame_width / CHART_WIDTH) / self._duration_s
        return [(time_s, round(time_s * percent_per_s, 2)) for time_s in times_s]
