"""Geotags and time ranges of bags with glitched stamps and restarted clocks."""

import numpy as np
import pytest

from critcam_ros.io.sources import open_source

from support.recordings import START_NS, MessageFactory, make_noise_images, write_bag

FACTORY = MessageFactory()
FRAME_COUNT = 81
PERIOD_NS = 10**8
FRAMES_PER_FIX = 4
RESTART = slice(40, None)


def write_flight(directory, shifted_clocks, indices, shift_s):
    """Write a bag in which frame i has the latitude 10 + i / 100, with the named clocks shifted at `indices`."""
    clocks = {name: START_NS + PERIOD_NS * np.arange(FRAME_COUNT) for name in ("camera", "gps", "log")}
    for name in shifted_clocks.split():
        clocks[name][indices] += shift_s * 10**9
    (image,) = make_noise_images(1)
    records = []
    for index, (camera_ns, gps_ns, log_ns) in enumerate(np.transpose(list(clocks.values())).tolist()):
        records.append(("/image", log_ns, FACTORY.image(camera_ns, image)))
        if index % FRAMES_PER_FIX == 0 or index == RESTART.start - 1:
            records.append(("/gps", log_ns, FACTORY.fix(gps_ns, 10 + index / 100, 8.0, 0.0)))
    return write_bag(directory / "bag", "mcap", records)


@pytest.mark.parametrize(
    ("shifted_clocks", "indices", "shift_s"),
    [
        ("camera", [22], -1),
        ("camera", [22], 1),
        ("camera", [0, 22], 3600),
        ("camera", [0], -3600),
        ("camera log", [22], 3600),
        ("gps", [20], -1),
        ("gps", [0, 20], 3600),
        ("camera", RESTART, -1000),
        ("camera", RESTART, 1000),
        ("gps", RESTART, -1000),
        ("camera gps", RESTART, -4),
        ("camera gps log", RESTART, -4),
    ],
)
def test_geotags_and_time_range_survive_clock_fault(tmp_path, shifted_clocks, indices, shift_s):
    path = write_flight(tmp_path, shifted_clocks, indices, shift_s)
    expected = 10 + np.arange(FRAME_COUNT) / 100
    assert [frame.fix.latitude for frame in open_source(path)] == pytest.approx(expected)
    assert [frame.fix.latitude for frame in open_source(path, start=1, end=6)] == pytest.approx(expected[10:60])
