"""The plots of `evaluate`, `characterize` and `tune`, each drawn from the content of that command's JSON file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO, MIN_GOOD_RATIO

_RATE_STYLES = {  # label, colour and line style
    "misdetect_rate": ("good pairs missed", "C0", "-"),
    "false_alarm_rate": ("critical pairs passed", "C3", "-"),
    "late_share": ("late frames", "C9", "--"),
    "false_share": ("false keyframes", "C1", "--"),
}
_SPAN_STYLE: dict[str, Any] = {"color": "C2", "alpha": 0.12, "linewidth": 0}


def plot_evaluation(result: Mapping[str, Any], path: Path) -> None:
    """Save each method's error trade-off on pairs, and its false and late rates on streams."""
    totals = result["total"]
    sections = [section for section in ("curve", "stream", "stills") if section in totals["gate"]]
    titles = [method["title"] + "*" * method["reimplemented"] for method in result["methods"].values()]
    figure, panels = _create_panels(len(sections), 3, (5.0, 4.2))
    for axes, section in zip(panels, sections, strict=False):
        if section == "curve":
            _draw_error_curves(axes, totals, titles)
        else:
            _draw_stream_bars(axes, totals, titles, section)
        axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)
    figure.supxlabel("* re-implemented from the published criterion", fontsize="small")
    figure.savefig(path)


def plot_sweeps(sweeps: Mapping[str, Any], path: Path) -> None:
    """Save one panel per sweep, with the error rates by level and the envelope."""
    figure, panels = _create_panels(len(sweeps), 5, (2.7, 2.4))
    for axes, (name, sweep) in zip(panels, sweeps.items(), strict=True):
        levels = [point["level"] for point in sweep["points"]]
        for rate, style in _RATE_STYLES.items():
            _draw_rates(axes, range(len(levels)), [point[rate] for point in sweep["points"]], *style)
        if sweep["envelope"]:
            first_index, last_index = map(levels.index, sweep["envelope"])
            axes.axvspan(first_index - 0.15, last_index + 0.15, **_SPAN_STYLE)
        axes.set_xticks(range(len(levels)), [f"{level:g}" for level in levels])
        axes.set(title=name.replace("-", " "), xlabel=sweep["unit"])
        _set_percent_scale(axes, "y")
    title = "Bands: 95% confidence. Green: the envelope."
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(sweeps), 4), title=title
    )
    figure.savefig(path)


def plot_confidence(result: Mapping[str, Any], path: Path) -> None:
    """Save the acceptance curve, the reliability diagram and the coverage of the error ellipsoids."""
    figure, (acceptance, reliability, covariance) = _create_panels(3, 3, (4.1, 3.6))
    for mode, label, colour in (("pairs", "pair classified as good", "C0"), ("stream", "frame made a keyframe", "C1")):
        bins = result["acceptance"][mode]
        _draw_rates(acceptance, [entry["at"] for entry in bins], bins, label, colour)
    acceptance.axvspan(MAX_CRITICAL_RATIO, MIN_GOOD_RATIO, label="unlabelled range", **_SPAN_STYLE)
    acceptance.set(title="Acceptance rate", xlabel="true baseline / median depth", xscale="log")

    bins = result["reliability"]
    _draw_rates(reliability, [entry["at"] for entry in bins], bins, "pairs of all sweeps", "C0")
    reliability.set(title="Reliability", xlabel="predicted probability of good", ylabel="fraction labelled good")

    group_labels = {
        "clean": "undisturbed",
        "modelled_within_envelope": "envelope: modelled disturbances",
        "within_envelope": "envelope: all",
    }
    for group, label in group_labels.items():
        covariance.plot(result["covariance"]["nominal"], result["covariance"][group], ".-", label=label)
    covariance.set(title="Covariance", xlabel="confidence level of the ellipsoid", ylabel="true points inside")
    covariance.set_visible(not math.isnan(result["covariance"]["clean"][0]))

    for axes in (reliability, covariance):
        axes.plot([0, 1], [0, 1], ":", color="grey")
    for axes in (acceptance, reliability, covariance):
        axes.legend(fontsize="small", loc="upper left")
    figure.savefig(path)


def plot_tuning(result: Mapping[str, Any], path: Path) -> None:
    """Save one panel per parameter, with each sample's score and the acceptable range."""
    figure, panels = _create_panels(len(result["ranges"]), 4, (3.1, 3.0))
    for axes, name in zip(panels, result["ranges"], strict=True):
        for key, label, marker in (("samples", "search", "."), ("fresh_samples", "validation", "+")):
            runs = result[key]
            axes.plot([run["values"][name] for run in runs], [run["score"] for run in runs], marker, label=label)
        if result["box"]:
            axes.axvspan(*result["box"][name], **_SPAN_STYLE)
        axes.axhline(1, color="grey", linestyle=":")
        axes.set_yscale("symlog", linthresh=1)
        axes.set_yticks([0, 0.5, 1, 3, 10, 100], ["0", "0.5", "1", "3", "10", "100"])
        axes.set(xlabel=name, ylim=(-0.05, 120))
    panels[0].set_ylabel("largest metric / limit")
    panels[0].legend(fontsize="small")
    figure.savefig(path)


def _draw_error_curves(axes: Axes, totals: Mapping[str, Any], titles: Sequence[str]) -> None:
    for index, (metrics, title) in enumerate(zip(totals.values(), titles, strict=True)):
        curve = metrics["curve"]
        operating_point = metrics["pairs"]
        colour = f"C{index}"
        axes.step(curve["false_alarm_rate"], curve["misdetect_rate"], where="pre", color=colour, label=title)
        axes.plot(
            operating_point["false_alarm_rate"], operating_point["misdetect_rate"], "o", color=colour, clip_on=False
        )
    axes.set(title="Pairs: all thresholds, and the default", xlabel="false-alarm rate", ylabel="misdetect rate")
    _set_percent_scale(axes, "x", "y")


def _draw_stream_bars(axes: Axes, totals: Mapping[str, Any], titles: Sequence[str], section: str) -> None:
    for offset, rate in ((-0.2, "false_share"), (0.2, "late_share")):
        label, colour, _ = _RATE_STYLES[rate]
        values = [metrics[section][rate] for metrics in totals.values()]
        bars = axes.barh(np.arange(len(totals)) + offset, values, 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt="{:.1%}", padding=2, fontsize="small")
    axes.set_yticks(range(len(totals)), titles)
    axes.set(title="Video" if section == "stream" else "Stills", ylim=(len(totals) - 0.4, -0.6))
    _set_percent_scale(axes, "x")


def _create_panels(count: int, max_column_count: int, size_inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    count = max(count, 1)
    row_count = math.ceil(count / max_column_count)
    column_count = min(count, max_column_count)
    width, height = size_inches
    figure = Figure((width * column_count, height * row_count + 0.4), dpi=90, layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
    return figure, panels


def _draw_rates(
    axes: Axes, x: Sequence[float], rates: Sequence[Mapping], label: str, colour: str, line_style: str = "-"
) -> None:
    """Draw each rate's `value` as a line, and its `low` and `high` as a band."""
    values, lows, highs = (np.array([rate[key] for rate in rates], float) for key in ("value", "low", "high"))
    axes.plot(x, values, line_style, marker=".", color=colour, label=label)
    axes.fill_between(x, lows, highs, np.isfinite(values).tolist(), color=colour, alpha=0.13, linewidth=0)


def _set_percent_scale(axes: Axes, *axis_names: str) -> None:
    """Show fractions as percentages on a square-root scale, which resolves small rates."""
    transforms = (lambda fraction: np.sign(fraction) * np.sqrt(np.abs(fraction)), lambda root: root * np.abs(root))
    for name in axis_names:
        getattr(axes, f"set_{name}scale")("function", functions=transforms)
        axes.set(**{f"{name}lim": (-0.0004, 1), f"{name}ticks": [0, 0.01, 0.05, 0.2, 0.5, 1]})
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1, decimals=0))
