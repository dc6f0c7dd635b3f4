"""Frames that are concealed, or predicted from a concealed frame, are unreadable."""

import av
import numpy as np
import pytest

from critcam_ros.io.sources import open_source

from support.videos import make_panning_images, write_tagged_video

GOP_LENGTH = 10
TS_PACKET_BYTES = 188
IMAGES = [
    image + np.random.default_rng(index).integers(0, 30, image.shape, np.uint8)
    for index, image in enumerate(make_panning_images(5 * GOP_LENGTH))
]
H264_OPTIONS = {"preset": "veryfast", "crf": "12", "g": str(GOP_LENGTH), "sc_threshold": "0"}
H265_OPTIONS = {"preset": "ultrafast", "crf": "12", "x265-params": f"keyint={GOP_LENGTH}:log-level=error:pools=1"}
MPEG2_OPTIONS = {"g": str(GOP_LENGTH), "bf": "2", "b": "2M"}


def replace_payload(packet, payload):
    result = av.Packet(payload)
    for name in ("stream", "pts", "dts", "time_base", "is_keyframe"):
        setattr(result, name, getattr(packet, name))
    return result


def find_unreadable_indices(path, clean_path):
    """Return the indices of the unreadable frames, after asserting that every other frame is bit-exact."""
    clean_images = {frame.pixels.tobytes() for frame in open_source(clean_path)}
    source = open_source(path)
    frames = list(source)
    assert [frame.index for frame in frames if frame.image and frame.pixels.tobytes() not in clean_images] == []
    assert "corrupt" in str(source.warnings)
    return [frame.index for frame in frames if frame.pixels is None]


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", H264_OPTIONS), ("libx265", H265_OPTIONS), ("mpeg2video", MPEG2_OPTIONS)]
)
def test_transport_stream_loss_costs_only_dependent_frames(tmp_path, codec, options):
    clean_path = write_tagged_video(tmp_path / "clean.ts", IMAGES, codec, options=options)
    data = clean_path.read_bytes()
    offset = len(data) // TS_PACKET_BYTES // 2 * TS_PACKET_BYTES
    path = tmp_path / "lossy.ts"
    path.write_bytes(data[:offset] + data[offset + 3 * TS_PACKET_BYTES :])
    indices = find_unreadable_indices(path, clean_path)
    assert GOP_LENGTH < min(indices) <= max(indices) < 4 * GOP_LENGTH


@pytest.mark.parametrize("suffix", [".mp4", ".h264"])
def test_concealed_reference_invalidates_earlier_b_frames(tmp_path, suffix):
    def truncate_first_p_frame(packets):
        original = packets[GOP_LENGTH + 1]
        truncated = replace_payload(original, bytes(original)[: original.size // 2])
        return [truncated if packet is original else packet for packet in packets]

    options = H264_OPTIONS | {"x264-params": "bframes=3:b-adapt=0"}
    clean_path = write_tagged_video(tmp_path / f"clean{suffix}", IMAGES, options=options)
    path = write_tagged_video(tmp_path / f"lossy{suffix}", IMAGES, options=options, edit_packets=truncate_first_p_frame)
    assert find_unreadable_indices(path, clean_path) == list(range(GOP_LENGTH + 1, 2 * GOP_LENGTH))


@pytest.mark.parametrize("suffix", [".mp4", ".h264"])
@pytest.mark.parametrize(
    "profile_options",
    [{"profile": "baseline"}, {"bf": "0", "x264-params": "cqm=jvt:cqm4iy=" + ",".join(["9"] * 8 + ["7"] * 8)}],
)
def test_lost_h264_reference_invalidates_rest_of_gop(tmp_path, suffix, profile_options):
    options = H264_OPTIONS | profile_options
    clean_path = write_tagged_video(tmp_path / f"clean{suffix}", IMAGES, options=options)
    path = write_tagged_video(
        tmp_path / f"lossy{suffix}", IMAGES, options=options, edit_packets=lambda packets: packets[:13] + packets[14:]
    )
    assert find_unreadable_indices(path, clean_path) == list(range(13, 19))


def test_malformed_h265_sei_in_every_frame_costs_no_frame(tmp_path):
    def prepend_sei(packets):
        oversized_sei = b"\0\0\0\1\x4e\x01\x05\x70\x11\x22\x80"  # declares 112 bytes and has 2
        return [replace_payload(packet, oversized_sei + bytes(packet)) for packet in packets]

    path = write_tagged_video(
        tmp_path / "video.hevc", IMAGES, "libx265", options=H265_OPTIONS, edit_packets=prepend_sei
    )
    assert sum(frame.pixels is not None for frame in open_source(path)) == len(IMAGES)


def test_intra_refresh_recovers_after_one_complete_cycle(tmp_path):
    options = H264_OPTIONS | {"preset": "ultrafast", "intra-refresh": "1"}
    path = write_tagged_video(
        tmp_path / "lossy.ts", IMAGES, options=options, edit_packets=lambda packets: packets[:13] + packets[14:]
    )
    assert [frame.index for frame in open_source(path) if frame.pixels is None] == list(range(13, 29))


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", H264_OPTIONS | {"x264-params": "open-gop=1:bframes=3:b-adapt=0:slices=2"}),
        ("libx264", H264_OPTIONS | {"g": "250"}),
        ("libx265", H265_OPTIONS),
        ("mpeg4", MPEG2_OPTIONS),
        ("libvpx-vp9", {"deadline": "realtime"}),
    ],
)
def test_intact_video_has_no_unreadable_frame(tmp_path, codec, options):
    source = open_source(write_tagged_video(tmp_path / "video.mp4", IMAGES, codec, options=options))
    assert [frame.stamp_ns // 50_000_000 for frame in source if frame.image] == list(range(len(IMAGES)))
    assert not source.warnings
