"""Rows recovered from the pages of a truncated or corrupt SQLite file, as specified at sqlite.org/fileformat2.html."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from critcam_ros.io.rosbag.storage import MAX_RECORD_BYTES, CorruptRecordError, read_exactly

_TABLE_LEAF_PAGE_TYPE = 0x0D
_LEAF_HEADER_BYTES = 8
_PAGE_NUMBER_BYTES = 4
_MAX_RECORD_HEADER_BYTES = 64  # more than any table of rosbag2 needs
_BYTES_BY_SERIAL_TYPE = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)

Row = tuple[int, tuple[Any, ...]]  # the row id and the column values, in which an INTEGER PRIMARY KEY is None


def recover_rows(path: Path, page_bytes: int) -> Iterator[Row]:
    """Yield the complete rows of all tables, in row id order within each table."""
    with path.open("rb") as file:
        for page_index in _find_leaf_pages(file, path.stat().st_size, page_bytes):
            file.seek(page_index * page_bytes)
            page = file.read(page_bytes)
            cell_count = min(int.from_bytes(page[3:5], "big"), (len(page) - _LEAF_HEADER_BYTES) // 2)
            for cell_index in range(cell_count):
                with suppress(CorruptRecordError, IndexError, struct.error):
                    yield _read_row(file, page, cell_index, page_bytes)


def _find_leaf_pages(file: BinaryIO, file_bytes: int, page_bytes: int) -> list[int]:
    """Return the zero-based indices of the table leaf pages, sorted by their first row id.

    They are identified by their type byte, because the B-tree's interior pages may lie beyond the truncation.
    """
    leaves = []
    for page_index in range(1, -(-file_bytes // page_bytes)):
        file.seek(page_index * page_bytes)
        if file.read(1)[0] == _TABLE_LEAF_PAGE_TYPE:
            file.seek(page_index * page_bytes)
            with suppress(IndexError, struct.error):
                _, first_row_id, _ = _parse_cell_header(file.read(page_bytes), 0)
                leaves.append((first_row_id, page_index))
    return [page_index for _, page_index in sorted(leaves)]


def _read_row(file: BinaryIO, page: bytes, cell_index: int, page_bytes: int) -> Row:
    """Return a cell's row, following its chain of overflow pages."""
    payload_bytes, row_id, payload_offset = _parse_cell_header(page, cell_index)
    overflow_capacity = page_bytes - _PAGE_NUMBER_BYTES
    local_bytes = _compute_local_payload_bytes(payload_bytes, page_bytes)
    local_end = payload_offset + local_bytes
    cell_end = local_end + (_PAGE_NUMBER_BYTES if local_bytes < payload_bytes else 0)
    if payload_bytes > MAX_RECORD_BYTES or cell_end > len(page):
        raise CorruptRecordError
    parts = [page[payload_offset:local_end]]
    next_page_number = int.from_bytes(page[local_end:cell_end], "big")
    for offset in range(local_bytes, payload_bytes, overflow_capacity):
        if not next_page_number:
            raise CorruptRecordError
        file.seek((next_page_number - 1) * page_bytes)
        next_page_number = int.from_bytes(read_exactly(file, _PAGE_NUMBER_BYTES), "big")
        parts.append(read_exactly(file, min(overflow_capacity, payload_bytes - offset)))
    return row_id, tuple(_parse_record(b"".join(parts)))


def _compute_local_payload_bytes(payload_bytes: int, page_bytes: int) -> int:
    """Return how many bytes of a payload are stored in the leaf page itself (X, M and K in the specification)."""
    max_local_bytes = page_bytes - 35
    if payload_bytes <= max_local_bytes:
        return payload_bytes
    min_local_bytes = (page_bytes - 12) * 32 // 255 - 23
    local_bytes = min_local_bytes + (payload_bytes - min_local_bytes) % (page_bytes - _PAGE_NUMBER_BYTES)
    return local_bytes if local_bytes <= max_local_bytes else min_local_bytes


def _parse_cell_header(page: bytes, cell_index: int) -> tuple[int, int, int]:
    """Return a cell's payload size in bytes, its row id and its payload's offset in the page."""
    (offset,) = struct.unpack_from(">H", page, _LEAF_HEADER_BYTES + 2 * cell_index)
    payload_bytes, offset = _parse_varint(page, offset)
    row_id, offset = _parse_varint(page, offset)
    return payload_bytes, row_id, offset


def _parse_record(payload: bytes) -> Iterator[Any]:
    """Yield the column values. A REAL, which rosbag2 does not store, is read as an integer."""
    value_offset, header_offset = _parse_varint(payload, 0)
    header_end = min(value_offset, _MAX_RECORD_HEADER_BYTES)
    while header_offset < header_end:
        serial_type, header_offset = _parse_varint(payload, header_offset)
        value_bytes = (serial_type - 12) // 2 if serial_type >= 12 else _BYTES_BY_SERIAL_TYPE[serial_type]
        data = payload[value_offset : value_offset + value_bytes]
        value_offset += value_bytes
        if serial_type >= 12:  # TEXT if odd, BLOB if even
            yield data.decode(errors="replace") if serial_type % 2 else data
        elif serial_type >= 8:  # the constants 0 and 1
            yield serial_type - 8
        else:
            yield None if serial_type == 0 else int.from_bytes(data, "big", signed=True)


def _parse_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at `offset`, and the offset after it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9
