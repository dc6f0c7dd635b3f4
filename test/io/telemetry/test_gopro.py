"""GoPro's GPMF, from synthetic payloads."""

import math
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.io.gps import GpsFix
from critcam_ros.io.telemetry.gopro import parse_gopro_telemetry, read_settings
from critcam_ros.io.telemetry.gpmf import iterate_groups

SECOND_NS = 10**9


def pack_entry(key, value_type, row_format, *rows):
    payload = b"".join(struct.pack(">" + row_format, *np.atleast_1d(row).tolist()) for row in rows)
    header = struct.pack(">4scBH", key, value_type, struct.calcsize(">" + row_format), len(rows))
    return header + payload + bytes(-len(payload) % 4)


def pack_text(key, text):
    return pack_entry(key, b"c", f"{len(text)}s", text)


def pack_group(key, *entries):
    payload = b"".join(entries)
    return struct.pack(">4scBH", key, b"\0", 4, len(payload) // 4) + payload


def pack_gps5(fix_type=3, dilution_percent=150):
    return pack_group(
        b"STRM",
        pack_entry(b"GPSF", b"L", "I", fix_type),
        pack_entry(b"GPSP", b"S", "H", dilution_percent),
        pack_entry(b"SCAL", b"l", "i", 10**7, 10**7, 1000, 1000, 100),
        pack_entry(b"GPS5", b"l", "5i", (470_000_000, -80_000_000, 5000, 0, 0), (480_000_000, -80_000_000, 7000, 0, 0)),
    )


GPS9_STREAM = pack_group(
    b"STRM",
    pack_text(b"TYPE", b"lllllllSS"),
    pack_text(b"GPSA", b"MSLV"),
    pack_entry(b"SCAL", b"l", "i", 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1),
    pack_entry(b"GPS9", b"?", "7i2H", (100_000_000, 200_000_000, 3000, 0, 0, 0, 0, 150, 3)),
)
KARMA_STREAM = pack_group(
    b"STRM",
    pack_text(b"TYPE", b"LllllsssS"),
    pack_entry(b"SCAL", b"l", "i", 1000, 10**7, 10**7, 1000, 1000, 100, 100, 100, 100),
    pack_entry(b"GLPI", b"?", "I4i3hH", (9, 100_000_000, 200_000_000, 3000, 0, 0, 0, 0, 0)),
)
GYRO_STREAM = pack_group(
    b"STRM", pack_entry(b"SCAL", b"s", "h", 100), pack_entry(b"GYRO", b"s", "3h", *[(10, 0, 70), (30, 0, -70)] * 200)
)


def parse_streams(*streams, settings=b""):
    *_, settings_group = iterate_groups(settings)
    return parse_gopro_telemetry([(SECOND_NS, SECOND_NS, pack_group(b"DEVC", *streams))], settings_group)


def pack_orientation(key, rotation):
    values = np.round(32767 * np.roll(rotation.as_quat(), 1)).astype(int)
    return pack_group(b"STRM", pack_entry(b"SCAL", b"s", "h", 32767), pack_entry(key, b"s", "4h", values))


def test_gps5_fixes_are_spread_over_payload():
    fix = parse_streams(pack_gps5()).get_fix(1_250_000_000)
    assert (fix, fix.sigma_m) == (GpsFix(47.5, -8, 6, is_ellipsoidal=True), 3)


@pytest.mark.parametrize("stream", [pack_gps5(fix_type=0), pack_gps5(dilution_percent=9999)])
def test_position_without_reliable_lock_is_ignored(stream):
    assert parse_streams(stream).fixes == []


@pytest.mark.parametrize("stream", [GPS9_STREAM, KARMA_STREAM])
def test_structured_position_stream_gives_fix_above_sea_level(stream):
    assert parse_streams(pack_gps5(fix_type=0), stream).fixes == [(SECOND_NS, GpsFix(10, 20, 3))]


def test_gyro_is_averaged_to_100_hz_unless_image_is_stabilized():
    gyro = parse_streams(GYRO_STREAM).gyro
    assert np.diff(gyro[:, 0]) == pytest.approx([10**7] * 99)
    assert gyro[:, 1:] == pytest.approx(np.tile([0.2, 0, 0], (100, 1)))
    assert parse_streams(GYRO_STREAM, settings=pack_text(b"EISE", b"Y")).is_empty


def test_image_orientation_replaces_gyro():
    body = Rotation.from_euler("y", 40, degrees=True)
    stabilization = Rotation.from_euler("x", 10, degrees=True)
    log = parse_streams(GYRO_STREAM, pack_orientation(b"CORI", body), pack_orientation(b"IORI", stabilization))
    assert not log.gyro.size
    assert (Rotation.from_quat(log.orientations[0, 1:]) * stabilization * body).magnitude() < 1e-3


@pytest.mark.parametrize(("lens", "expected_focal_px"), [(b"W", 1000 / math.pi), (b"L", 250), (b"S", None)])
def test_field_of_view_is_read_from_mp4_settings(tmp_path, lens, expected_focal_px):
    data = pack_group(b"DEVC", pack_text(b"VFOV", lens), pack_entry(b"ZFOV", b"f", "f", 90.0)) + bytes(16)
    for name in (b"GPMF", b"udta", b"moov"):
        data = struct.pack(">I4sQ", 1, b"free", 16) + struct.pack(">I4s", len(data) + 8, name) + data
    (tmp_path / "video.mp4").write_bytes(data)
    camera = parse_gopro_telemetry([], read_settings(tmp_path / "video.mp4")).get_camera(0, 400, 300)
    assert (camera and camera.fx) == pytest.approx(expected_focal_px)


def test_fuzzed_payload_gives_only_valid_telemetry():
    rng = np.random.default_rng(0)
    identity_streams = [pack_orientation(key, Rotation.identity()) for key in (b"CORI", b"IORI")]
    data = np.frombuffer(pack_group(b"DEVC", pack_gps5(), GPS9_STREAM, KARMA_STREAM, *identity_streams), np.uint8)
    fixes = []
    for _ in range(500):
        fuzzed = data.copy()
        fuzzed[rng.integers(0, len(data), 6)] = rng.choice(list(b"\0\1\4?fdsSlLc\xff"), 6)
        fixes += parse_gopro_telemetry([(0, SECOND_NS, fuzzed[: rng.integers(200, 600)].tobytes())], {}).fixes
    assert fixes and all(abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180 for _, fix in fixes)
