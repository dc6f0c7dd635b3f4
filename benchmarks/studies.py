"""Format the JSON of `critcam evaluate`, `critcam characterize` and `critcam study`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from benchmarks.context import Context
from benchmarks.page import format_cell, format_percentage, format_table
from critcam_ros import InputError
from critcam_ros.training.paper.tables import format_tables

RATE_NAMES = {
    "misdetect_rate": "good pairs missed",
    "false_alarm_rate": "critical pairs accepted",
    "late_share": "frames late",
    "false_share": "keyframes false",
}
TRIAL_GROUPS = {
    "clean": "Undisturbed",
    "modelled_within_envelope": "Inside the envelope, with correct intrinsics and matches and a rigid scene",
    "within_envelope": "Inside the envelope, all sweeps",
}


def format_evaluation(context: Context) -> Iterator[str]:
    result = _read_result(context, "evaluation")
    rows = []
    for name, method in result["methods"].items():
        pairs, stream = (result["total"][name].get(key, {}) for key in ("pairs", "stream"))
        pair_cells = map(pairs.get, ("precision", "recall", "f_score"))
        stream_cells = (format_percentage(stream.get(key)) for key in ("false_share", "late_share"))
        rows.append((method["title"], method["reimplemented"], *pair_cells, *stream_cells, stream.get("breaks")))
    names = format_cell(", ".join(recording["name"] for recording in result["recordings"]))
    yield (
        f"The totals of `critcam evaluate DATA --out DIRECTORY` with {_describe_model(result)}, on {names}. Each "
        "reference method runs at its usual threshold."
    )
    header = ("Method", "Re-implemented", "Pair precision", "Recall", "F-score")
    yield format_table((*header, "False keyframes in video", "Late frames", "Breaks"), rows)


def format_characterization(context: Context) -> Iterator[str]:
    result = _read_result(context, "characterization")
    limits = result["limits"]
    rows = []
    for name, sweep in result["sweeps"].items():
        violations = [
            f"at {point['level']:g}, {format_percentage(point[rate]['value'])} of {RATE_NAMES[rate]}"
            for point in sweep["points"]
            for rate, limit in limits.items()
            if (point[rate]["value"] or 0) > limit
        ]
        envelope = "{:g} to {:g}".format(*sweep["envelope"]) if sweep["envelope"] else "no level"
        rows.append((name, sweep["unit"], envelope, "; ".join(violations) or "no tested level"))
    source = format_cell(", ".join(result["footage"])) or "renders"
    conditions = ", ".join(f"{limit:.0%} of {RATE_NAMES[rate]}" for rate, limit in limits.items())
    yield (
        f"`critcam characterize --clips {result['clips']} --seed {result['seed']} --out DIRECTORY` with "
        f"{_describe_model(result)}, on {source}. A level is inside the envelope with at most {conditions}."
    )
    yield format_table(("Sweep", "Unit", "Envelope", "Over a limit"), rows)
    rate_keys = (*RATE_NAMES, "coverage")
    yield format_table(
        ("Trials", *map(str.capitalize, RATE_NAMES.values()), "True points inside the 95% ellipsoid"),
        [
            (title, *(format_percentage(result[group][key]["value"]) for key in rate_keys))
            for group, title in TRIAL_GROUPS.items()
        ],
    )


def format_study(context: Context) -> Iterator[str]:
    result = _read_result(context, "study")
    yield (
        f"`critcam study DATA --scenes benchmarks/scenes.yaml --seed {result['seed']} --out STUDY_JSON` repeats the "
        "tables of Michelini and Mayer (2014). [paper.md](paper.md) describes the validation."
    )
    yield re.sub("^## ", "#### ", format_tables(result).strip(), flags=re.MULTILINE)


def _read_result(context: Context, option: str) -> dict[str, Any]:
    path = context.inputs[option]
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable JSON: {error}") from None
    if not isinstance(result, dict) or result.get("format") != f"critcam-{option}":
        raise InputError(f'{path}: expected an object with "format": "critcam-{option}"')
    return result


def _describe_model(result: dict[str, Any]) -> str:
    model = result["config"]["model"]
    if "{scene}" in model:
        return "one model per scene"
    return "the shipped model" if model in ("", "default") else "the model of `--model`"
