"""Format the results of `evaluate`, `characterize` and `tune` as tables for the terminal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from critcam_ros.evaluation.characterization import RATE_DEFINITIONS
from critcam_ros.evaluation.tuning import METRIC_NAMES

_RECORDING_COLUMNS = ("f_score", "false_share", "late_share")
_STREAM_COLUMNS = ("keyframes", "false_share", "late_share", "breaks", "kept_share", "bridge_share")
_COLUMNS_BY_SECTION = {
    "pairs": ("good", "critical", "precision", "recall", "f_score", "misdetect_rate", "false_alarm_rate"),
    "stream": _STREAM_COLUMNS,
    "stills": _STREAM_COLUMNS,
}
Row = Sequence[object]


def format_evaluation(result: Mapping[str, Any]) -> str:
    """Return the gate's metrics by recording, and every method's totals, for a result of `evaluate_recordings`."""
    rows: list[Row] = [("recording", "frames", "with pose", "depth", *_RECORDING_COLUMNS)]
    for recording in result["recordings"]:
        metrics = {name: value for section in recording["methods"]["gate"].values() for name, value in section.items()}
        description = (recording[key] for key in ("name", "frames", "measured", "median_depth"))
        rows.append((*description, *(metrics.get(name, "-") for name in _RECORDING_COLUMNS)))
    blocks = [format_table(rows)]
    for section, columns in _COLUMNS_BY_SECTION.items():
        rows = [
            (method["title"] + "*" * method["reimplemented"], *(result["total"][name][section][key] for key in columns))
            for name, method in result["methods"].items()
            if section in result["total"][name]
        ]
        if rows:
            blocks.append(format_table([(section, *columns), *rows]))
    if any(method["reimplemented"] for method in result["methods"].values()):
        blocks.append("* re-implemented from the published criterion")
    return "\n\n".join(blocks)


def format_characterization(result: Mapping[str, Any]) -> str:
    """Return the rates at each level of each sweep, for a result of `characterize_gate`."""

    def make_row(title: str, rates: Mapping[str, Any], envelope_cell: str = "") -> Row:
        return (title, *(rates[name]["value"] for name in RATE_DEFINITIONS), envelope_cell)

    rows = [("", *RATE_DEFINITIONS, "in envelope"), make_row("undisturbed", result["clean"])]
    for name, sweep in result["sweeps"].items():
        envelope = sweep["envelope"]
        for point in sweep["points"]:
            is_inside = envelope and envelope[0] <= point["level"] <= envelope[1]
            rows.append(make_row(f"{name} {point['level']:g}", point, "yes" if is_inside else "no"))
    rows.append(make_row("within the envelope", result["within_envelope"]))
    rows.append(make_row("  modelled disturbances", result["modelled_within_envelope"]))
    return format_table(rows)


def format_tuning(result: Mapping[str, Any]) -> str:
    """Return each parameter's range and sensitivity, and the validation metrics, for a result of `tune_parameters`."""
    parameter_rows: list[Row] = [
        ("parameter", "given", "chosen", "box min", "box max", "rank corr.", "score at min", "score at max")
    ]
    for name, sensitivity in result["sensitivity"].items():
        values = (result[key]["values"][name] for key in ("given", "chosen"))
        bounds = result["box"][name] if result["box"] else ("-", "-")
        bound_scores = (sensitivity[key]["score"] for key in ("low_end", "high_end"))
        parameter_rows.append((name, *values, *bounds, sensitivity["rank_correlation"], *bound_scores))
    columns = ("score", *METRIC_NAMES)
    run_rows = [(key, *(result[key][name] for name in columns)) for key in ("given", "chosen", "worst") if result[key]]
    caveat = ", the only scene, which was also searched" if result["checked_on"] == result["searched_on"] else ""
    lines = [
        format_table(parameter_rows),
        f"\nValidated on {', '.join(result['checked_on'])}{caveat}:",
        format_table([("", *columns), *run_rows]),
    ]
    if result["box"]:
        sample_count = len(result["fresh_samples"])
        lines.append(f"{result['acceptable_fraction']:.0%} of {sample_count} validation samples are acceptable.")
    return "\n".join(lines)


def format_table(rows: Sequence[Row]) -> str:
    """Return the rows as lines of text, with the first column left-aligned and the others right-aligned."""
    cells = [[_format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if math.isfinite(value) else "-"
    return "".join(character if character.isprintable() else "?" for character in str(value))
