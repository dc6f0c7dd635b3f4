"""Read a list of frame pairs, as a text editor, a spreadsheet or NumPy saves it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.text_files import prefix_errors, read_text

MAX_LINE_COUNT = 1_000_000
MAX_PAIR_FILE_MIB = 128
MAX_HEADER_LINE_NUMBER = 100
MAX_HEADER_LENGTH = 10_000  # characters
_COMMENT_PATTERN = re.compile(r"#(?![A-Z][A-Z/]+0?[!?]?$|##+$)")  # excludes a spreadsheet's #REF!, #N/A and ###
_DELIMITERS = ",;\t| "


def read_pairs(path: str | Path, names: Sequence[str] = ()) -> list[tuple[int, int]]:
    """Return the frame numbers in the columns `first` and `second` or, without a header, in the only two columns.

    A cell is a frame number or one of `names`, the image file names in frame order.
    """
    name_counts = Counter(names)
    frames_by_name = {name: frame for frame, name in enumerate(names) if name_counts[name] == 1}
    with prefix_errors(path):
        lines = read_text(path, MAX_PAIR_FILE_MIB).split("\n", MAX_LINE_COUNT)
        if len(lines) > MAX_LINE_COUNT and lines[-1]:
            raise InputError(f"exceeds the limit of {MAX_LINE_COUNT:,} lines")
        start, delimiter, header = _detect_layout(lines)
        pairs: list[tuple[int, int]] = []
        rows = csv.reader((line.strip(" ") for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in rows:
                cells = [cell.strip() for cell in row]
                if not any(cells) or _COMMENT_PATTERN.match(cells[0]):
                    continue
                first, second = (_parse_frame_number(cell, frames_by_name) for cell in _select_cells(cells, header))
                if names and max(first, second) >= len(names):
                    raise InputError(f"there is no frame {max(first, second)}; expected 0 to {len(names) - 1}")
                pairs.append((first, second))
        except (InputError, csv.Error) as error:
            raise InputError(f"line {start + rows.line_num}: {error}") from None
        if not pairs and not header:
            raise InputError("holds no pairs")
        return pairs


def _detect_layout(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the index of the line after the header, the delimiter and the column names; 0 and [] without a header."""
    for index, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER]):
        text = line[:MAX_HEADER_LENGTH].lstrip("#").strip(" ")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip(' \t"').lower() for cell in cells]
            is_sentence = delimiter == " " and "and" in names
            if names.count("first") == names.count("second") == 1 and not is_sentence:
                return index + 1, delimiter, names
    first_row = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    return 0, next((delimiter for delimiter in _DELIMITERS if delimiter in first_row), ","), []


def _select_cells(cells: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return the two cells of a row that name frames; a missing cell is empty."""
    if header and any(cells[len(header) :]):
        raise InputError(f"{len(cells)} cells; expected at most the header's {len(header)}")
    if not header and any(cells[2:]):
        raise InputError(f"{len(cells)} cells; expected 2, or a header that names `first` and `second`")
    columns = (header.index("first"), header.index("second")) if header else (0, 1)
    return [cells[column] if column < len(cells) else "" for column in columns]


def _parse_frame_number(cell: str, frames_by_name: Mapping[str, int]) -> int:
    # A spreadsheet may write 12 as 12.0, but 1.000 may be a thousand.
    if match := re.fullmatch(r"\+?([0-9]{1,12})(?:[.,]00?)?", cell):
        return int(match[1])
    if re.fullmatch(r"\+?[0-9](\.[0-9]*)?[eE]\+?0?[0-9]", cell) and float(cell).is_integer():  # from numpy.savetxt
        return int(float(cell))
    if cell in frames_by_name:
        return frames_by_name[cell]
    raise InputError(f"{cell[:40]!r} is neither a frame number nor a unique image name (the header is `first,second`)")
