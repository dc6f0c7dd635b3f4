"""Capture times and recording order from file names."""

from pathlib import Path

import pytest

from critcam_ros.io.files.names import get_name_sort_key, parse_name_time_ns

EPOCH_NS = 1_700_000_000 * 10**9  # 2023-11-14 22:13:20 UTC


@pytest.mark.parametrize(
    ("stem", "expected_offset_ns"),
    [
        ("1700000000", 0),
        ("1700000000.25", 250_000_000),
        ("1700000000250", 250_000_000),
        ("1700000000250001", 250_001_000),
        ("1700000000250000001", 250_000_001),
        ("frame_1700000000_250000", 250_000_000),
        ("left1700000000-33333333", 33_333_333),
        ("000012_1700000000.5_rgb", 500_000_000),
        ("IMG_20231114_221320", 0),
        ("PXL_20231114_221320250.MP", 250_000_000),
        ("DJI_20231114221321_0007_D", 10**9),
        ("2023-11-14 22.13.20", 0),
        ("2023-11-14T22-13-20.250000", 250_000_000),
        ("12.500000", 12_500_000_000 - EPOCH_NS),
    ],
)
def test_parse_name_time_reads_unix_and_calendar_times(stem, expected_offset_ns):
    assert parse_name_time_ns(stem) == EPOCH_NS + expected_offset_ns


@pytest.mark.parametrize("stem", ["0000000012", "1000012345", "DJI_0001", "17000000001", "20231399_221320", "1.2"])
def test_parse_name_time_rejects_counters(stem):
    assert parse_name_time_ns(stem) is None


@pytest.mark.parametrize(
    "names",
    [
        ["GX010001.MP4", "GX020001.MP4", "GH010002.MP4", "GH020002.MP4"],
        ["GOPR0007.MP4", "GP010007.MP4", "GP020007.MP4", "GOPR0008.MP4", "GP010008.MP4"],
        ["z.jpg", "day2/b.jpg", "day2/extra/a.jpg", "day10/a.jpg"],
    ],
)
def test_name_sort_key_orders_chapters_and_subdirectories(names):
    alphabetical_names = sorted(names)
    assert sorted(alphabetical_names, key=lambda name: get_name_sort_key(Path(name))) == names
