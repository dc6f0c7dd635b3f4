"""The CSV file of verdicts that `critcam pairs` writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.export.output_files import OutputFile
from critcam_ros.gate.decision import format_value

VERDICT_COLUMNS = (
    *("first", "second", "verdict", "probability", "overlap", "inliers", "parallax_deg"),
    *("R", "R_mean", "K", "V", "S", "D", "acceptance", "rotation_deg", "forward"),
)
UNORDERED_COLUMNS = ("score", "wrong", "first_spot", "second_spot", "component", "initial")  # without a pair list


def format_verdict_row(first: int, second: int, estimate: PairEstimate) -> str:
    """Return the line of VERDICT_COLUMNS for two frame numbers. No cell holds user text, so none needs quoting."""
    values = {"first": first, "second": second, "verdict": estimate.verdict, "probability": estimate.probability}
    values.update(estimate.get_measurements())
    return ",".join(format_value(values.get(name)) for name in VERDICT_COLUMNS)


def prepare_verdict_file(path: Path) -> OutputFile:
    """Create the parent directory, and return the output. It replaces only earlier verdicts, never the pair list."""
    headers = tuple(_format_header(columns).encode() for columns in ((), UNORDERED_COLUMNS))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    return OutputFile(path, "verdicts", lambda content: content.startswith(headers))


def write_verdicts(output_file: OutputFile, rows: Iterable[str], extra_columns: Sequence[str] = ()) -> None:
    """Write the header and the formatted rows, which hold VERDICT_COLUMNS and then `extra_columns`."""
    output_file.write_text(_format_header(extra_columns) + "".join(row + "\n" for row in rows))


def _format_header(extra_columns: Sequence[str]) -> str:
    return ",".join([*VERDICT_COLUMNS, *extra_columns]) + "\n"
