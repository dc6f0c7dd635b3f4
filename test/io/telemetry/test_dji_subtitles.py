"""Telemetry from DJI's subtitle formats."""

from itertools import pairwise

import av
import numpy as np
import pytest

from critcam_ros.io.gps import GpsFix
from critcam_ros.io.sources import open_source
from critcam_ros.io.telemetry.dji_subtitles import parse_cues, split_cues
from critcam_ros.sensors.samples import GpsSample, OrientationSample
from critcam_ros.simulation.augmentations import remove_calibration

from support.gate_streams import select_keyframes
from support.recordings import make_noise_images, write_video
from support.sensor_streams import METRES_PER_DEGREE, render_ambiguous_flight, run_gate_with_samples

CUE_TEXTS = [
    '<font size="28">FrameCnt: 1\n[iso: 100] [latitude: 46.5] [longitude: -7.25] [rel_alt: 3.0 abs_alt: 812.5] </font>',
    "[fnum : 280] [latitude : 46.5] [longtitude : -7.25] [altitude: 812.5]",
    "HOME(-7.2000,46.4000) 2020.05.01 10:00:00\nGPS(-7.2500,46.5000,17) BAROMETER:812.5\nISO:100 Shutter:60",
    "F/2.8, SS 320, EV 0, GPS (-7.25, 46.5, 21), D 9.00m, H 812.50m, H.S 4.00m/s, V.S 0.10m/s",
    "F/5.6, RTK (-7.25, 46.5, 15), HOME (-7.2, 46.4, 3.00m), D 9.00m, H\N{NO-BREAK SPACE}812.50m",
    "HOME(-7.2000,46.4000) 2017.1.1 10:00:00\nGPS(-7.2500,46.5000,16) Hb:812.5 Hs:1.9",
    "GPS(46.5000,-7.2500,0.0M) BAROMETER:812.5M",
]


def parse_log(text):
    return parse_cues(split_cues(text))


def format_cue(second, cue_text):
    return f"{second + 1}\n00:00:{second:02},000 --> 00:00:{second + 1:02},000\n{cue_text}\n\n"


@pytest.mark.parametrize("cue_text", CUE_TEXTS)
def test_subtitle_log_parses_same_fix_from_every_format(cue_text):
    assert parse_log(format_cue(1, cue_text)).get_fix(0) == GpsFix(46.5, -7.25, 812.5)


@pytest.mark.parametrize(
    "cue_text",
    [
        *("[latitude: 0.000000] [longitude: 0.000000]", "GPS(n/a)", "[latitude: 95.0] [longitude: 7.0]"),
        *("[latitude: 46,5] [longitude: 7,25]", "GPS(7,25,46,5,17)", "[latitude: 4.65e1] [longitude: 7.25]"),
        *("[latitude: 46.5] [longitude: 7.2", "[latitude: 46.5 S] [longitude: 7.25 W]"),
    ],
)
def test_subtitle_log_has_no_fix_for_invalid_or_ambiguous_coordinates(cue_text):
    assert parse_log(format_cue(0, cue_text)).get_fix(0) is None


def test_video_frames_get_interpolated_fixes_only_near_cues(tmp_path):
    video = write_video(tmp_path / "DJI_0001.mkv", make_noise_images(4), times_ms=[0, 250, 1000, 5000])
    text = format_cue(0, "[latitude: 10] [longitude: 20]") + format_cue(1, "[latitude: 14] [longitude: 20]")
    video.with_suffix(".SRT").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [frame.fix for frame in open_source(video)] == [GpsFix(10, 20), GpsFix(11, 20), GpsFix(14, 20), None]
    video.with_suffix(".SRT").write_text(format_cue(0, "Hello"))
    assert "no position" in open_source(video).warnings[0]


def test_fuzzed_subtitle_log_gives_only_valid_coordinates():
    rng = np.random.default_rng(0)
    text = list("".join(format_cue(*entry) for entry in enumerate(CUE_TEXTS)))
    fixes = []
    for _ in range(300):
        fuzzed = np.array(text)
        fuzzed[rng.integers(0, len(text), 20)] = rng.choice(list("0123456789.,:-+e()[] \n>²"), 20)
        log = parse_log("".join(fuzzed))
        fixes += filter(None, (log.get_fix(second * 10**9) for second in range(6)))
    assert fixes and all(abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180 for fix in fixes)


@pytest.mark.parametrize(
    ("cue_text", "expected_focal_px"),
    [
        ("[focal_len : 280]", 1536),
        ("[focal_len: 28.00] [dzoom_ratio: 1.00]", 1536),
        ("[focal_len: 280.00] [dzoom_ratio: 10000, delta:0]", 15_360),
        ("[focal_len : 280] [dzoom_ratio: 20000, delta:0]", None),
        ("[focal_len: 0.00]", None),
    ],
)
def test_focal_length_is_read_in_millimetres_or_tenths(cue_text, expected_focal_px):
    camera = parse_log(format_cue(0, cue_text)).get_camera(0, 1920, 1080)
    assert (camera and camera.fx) == pytest.approx(expected_focal_px)


def test_focal_length_follows_zoom():
    log = parse_log(format_cue(0, "[focal_len : 350]") + format_cue(1, "[focal_len : 700]"))
    assert [log.get_camera(time_ns, 100, 50).fx for time_ns in (0, 10**9 - 1, 10**9)] == [100, 100, 200]


def test_positions_repeated_between_receiver_updates_are_interpolated():
    log = parse_cues((index * 10**8, f"[latitude: {10 + index // 2}.000000] [longitude: 20]") for index in range(4))
    assert log.get_fix(10**8).latitude == 10.5


def test_samples_state_rounding_error_and_end_with_last_fix():
    log = parse_log(format_cue(0, "GPS(8.2000,47.4000,16)") + format_cue(1, "GPS(8.2000,47.4001,16)"))
    (sample,) = log.list_samples(0, 900_000_000, 7, is_upright=True)
    assert sample == GpsSample(1_000_000_007, 47.4001, 8.2, None, pytest.approx(5.566))
    assert log.list_samples(900_000_000, 2 * 10**9, 0, is_upright=True) == []


def test_gps_jump_in_subtitles_gives_no_keyframe_during_pan():
    pan = remove_calibration(render_ambiguous_flight("pan", frames=60))
    latitudes = [47 + 1e-6 * (index % 2) + (12 / METRES_PER_DEGREE if index >= 7 else 0) for index in range(11)]
    log = parse_cues(
        (index * 200_000_000, f"[latitude: {latitude:.6f}] [longitude: 8.000000]")
        for index, latitude in enumerate(latitudes)
    )
    intervals_ns = pairwise([-(10**9), *pan.stamps_ns])
    samples = [sample for interval_ns in intervals_ns for sample in log.list_samples(*interval_ns, 0, is_upright=True)]
    decisions = run_gate_with_samples(pan, samples)
    assert not select_keyframes(decisions)
    assert decisions[-1].sensors[0].state == "jumping"


def test_gimbal_angles_of_dense_cues_become_orientation_samples():
    cue_text = "[gb_yaw: 30.0 gb_pitch: -90.0 gb_roll: 0.0]"
    samples = parse_cues([(0, cue_text), (10**8, cue_text)]).list_samples(-(10**9), 0, 0, is_upright=True)
    assert samples == [OrientationSample.from_gimbal_angles(stamp_ns, 30, -90, 0) for stamp_ns in (0, 10**8)]
    assert parse_cues([(0, cue_text), (10**9, cue_text)]).is_empty


def test_subtitle_track_gives_fixes_without_sidecar(tmp_path):
    (tmp_path / "log.srt").write_text(format_cue(0, "GPS(20,10,9)") + format_cue(1, "GPS(20,14,9)"))
    video_path = write_video(tmp_path / "video.mkv", make_noise_images(3), times_ms=[0, 250, 1000])
    with (
        av.open(video_path) as video,
        av.open(tmp_path / "log.srt") as log,
        av.open(tmp_path / "both.mkv", "w") as both,
    ):
        streams = [both.add_stream_from_template(source.streams[0]) for source in (video, log)]
        for source, stream in zip((video, log), streams, strict=True):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    both.mux(packet)
    assert [frame.fix.latitude for frame in open_source(tmp_path / "both.mkv")] == [10, 11, 14]
