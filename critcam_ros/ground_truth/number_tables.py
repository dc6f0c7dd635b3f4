"""Read text tables of poses, stamps and depths, with any common delimiter, decimal mark and header."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.text_files import prefix_errors, read_text

MAX_FILE_SIZE_MIB = 256
_MIN_STAMP_NS = 1e12  # no stamp in seconds is as large


def read_number_table(path: str | Path) -> tuple[list[str], np.ndarray]:
    """Return the column names, empty without a header, and the (rows, columns) values. A text column is NaN."""
    header_lines: list[list[str]] = []
    rows: list[list[float]] = []
    expected_text_columns: set[int] = set()
    with prefix_errors(path):
        lines = read_text(path, MAX_FILE_SIZE_MIB).replace("\N{MINUS SIGN}", "-").splitlines()
        for line_number, line in enumerate(lines, 1):
            values = [_parse_float(cell) for cell in _split_cells(line)]
            is_comment = line.lstrip().startswith("#")
            if not rows and (is_comment or 2 * values.count(None) >= len(values)):
                # Drop bracketed units and the leading comment mark.
                header_lines.append(_split_cells(re.sub(r"\s*[\[(].*?[\])]|^\W+", "", line).lower()))
            elif values and not is_comment:
                text_columns = {index for index, value in enumerate(values) if value is None}
                if rows and len(values) != len(rows[0]):
                    raise InputError(f"line {line_number} has {len(values)} columns; expected {len(rows[0])}")
                if rows and text_columns != expected_text_columns:
                    column_number = min(text_columns ^ expected_text_columns) + 1
                    raise InputError(f"column {column_number} mixes numbers and text, first at line {line_number}")
                expected_text_columns = text_columns
                rows.append([math.nan if value is None else value for value in values])
        if not rows:
            raise InputError("holds no numbers")
    headers = [cells for cells in header_lines if len(cells) == len(rows[0]) and len(set(cells)) == len(cells)]
    return headers[-1] if headers else [], np.array(rows)


def convert_to_seconds(stamps: np.ndarray) -> np.ndarray:
    """Return the (n,) stamps in seconds. They are given in seconds or, as their magnitude shows, in nanoseconds."""
    return stamps / 1e9 if (np.isfinite(stamps) & (stamps >= _MIN_STAMP_NS)).any() else stamps


def read_stamps(path: str | Path) -> np.ndarray:
    """Return the (n,) stamps in seconds, from a file with one per line."""
    _, rows = read_number_table(path)
    if rows.shape[1] != 1 or not np.isfinite(rows).all():
        raise InputError(f"{path}: expected one finite stamp per line, in seconds or nanoseconds")
    return convert_to_seconds(rows[:, 0])


def _split_cells(line: str) -> list[str]:
    """Return the cells of a line. If the delimiter is a semicolon or whitespace, a comma is a decimal mark."""
    text = line.replace('"', "").partition(" #")[0].strip().rstrip(",; \t")
    cells = text.replace(",", ".").split(";" if ";" in text else None)
    if ";" not in text and "," in text and (len(cells) == 1 or ", " in text or None in map(_parse_float, cells)):
        cells = text.split(",")
    return [cell.strip() for cell in cells]


def _parse_float(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
