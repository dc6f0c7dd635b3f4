"""H.264 and H.265 in messages: every returned image is bit-exact, whatever was lost."""

import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import av
import numpy as np
import pytest

from critcam_ros.errors import InputError
from critcam_ros.io.video.packet_stream import PacketDecoder, is_video_message

from support.videos import encode_packets, make_panning_images

GOP_LENGTH = 10
FRAME_COUNT = 4 * GOP_LENGTH
PERIOD_NS = 50_000_000
CODECS = ["h264", "hevc"]


@cache
def make_stream(codec, b_frame_count=0, gop_length=GOP_LENGTH):
    """Return the (frame index, data) of each packet, and the pixels of each frame as PyAV alone decodes them."""
    packets = encode_packets(make_panning_images(FRAME_COUNT), codec, gop_length, b_frame_count)
    context = av.CodecContext.create(codec, "r")
    frames = [frame for _, data in packets for frame in context.decode(av.Packet(data))] + context.decode(None)
    return packets, [frame.to_ndarray(format="bgr24") for frame in frames]


def make_message(index, data, format_name):
    stamp = SimpleNamespace(sec=0, nanosec=index * PERIOD_NS)
    return SimpleNamespace(header=SimpleNamespace(stamp=stamp), format=format_name, data=data)


def decode_intact_indices(packets, codec, expected_images):
    decoder = PacketDecoder()
    frames = [frame for index, data in packets for frame in decoder.decode_message(make_message(index, data, codec))]
    frames += decoder.flush()
    assert all(bool(frame.error) != bool(frame.image) for frame in frames)
    images = {frame.stamp_ns // PERIOD_NS: frame.image.decode() for frame in frames if frame.image}
    assert [index for index, image in images.items() if not np.array_equal(image, expected_images[index])] == []
    return list(images)


@pytest.mark.parametrize("codec", CODECS)
def test_decoder_returns_every_frame_with_its_message_after_the_first(codec):
    decoder = PacketDecoder()
    counts = [len(decoder.decode_message(make_message(*packet, codec))) for packet in make_stream(codec)[0]]
    assert counts == [0, 2] + [1] * (FRAME_COUNT - 2)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("has_presentation_stamps", [True, False])
def test_reordered_frames_get_their_presentation_stamps(codec, has_presentation_stamps):
    packets, images = make_stream(codec, b_frame_count=2)
    if not has_presentation_stamps:
        packets = [(index, data) for index, (_, data) in enumerate(packets)]
    assert decode_intact_indices(packets, codec, images) == list(range(FRAME_COUNT))


@pytest.mark.parametrize("codec", CODECS)
def test_stream_joined_between_keyframes_starts_at_next_keyframe(codec):
    packets, images = make_stream(codec)
    assert decode_intact_indices(packets[3:], codec, images) == list(range(GOP_LENGTH, FRAME_COUNT))


# FFmpeg's H.265 decoder reports no error for a slice that is truncated, only for one that is missing.
@pytest.mark.parametrize(("codec", "received_fraction"), [("h264", 0), ("h264", 0.7), ("hevc", 0)])
@pytest.mark.parametrize("lost_index", [GOP_LENGTH, 13])
def test_lost_packet_invalidates_rest_of_gop(codec, lost_index, received_fraction):
    packets, images = make_stream(codec)
    data = packets[lost_index][1]
    received = (lost_index, data[: int(len(data) * received_fraction)])
    indices = decode_intact_indices([*packets[:lost_index], received, *packets[lost_index + 1 :]], codec, images)
    assert indices == [*range(lost_index), *range(2 * GOP_LENGTH, FRAME_COUNT)]


@pytest.mark.parametrize("lost_count", [15, 16])
def test_loss_that_wraps_frame_number_is_detected_from_stamps(lost_count):
    packets, images = make_stream("h264", gop_length=30)
    indices = decode_intact_indices(packets[:8] + packets[8 + lost_count :], "h264", images)
    assert indices == [*range(8), *range(30, FRAME_COUNT)]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("chunk_bytes", [7, 100])
def test_frames_divided_among_messages_are_reassembled(codec, chunk_bytes):
    packets, images = make_stream(codec)
    chunks = [
        (index, data[start : start + chunk_bytes])
        for index, data in packets
        for start in range(0, len(data), chunk_bytes)
    ]
    assert decode_intact_indices(chunks, codec, images) == list(range(FRAME_COUNT))


def test_is_video_message_requires_codec_name_and_no_jpeg_signature():
    assert is_video_message(make_message(0, b"\0\0\0\1", "bgr8; H.264"))
    assert not is_video_message(make_message(0, b"\xff\xd8\xff\xe0", "h264"))
    assert not is_video_message(make_message(0, b"", "jpeg"))


def test_decoder_rejects_other_codec():
    with pytest.raises(InputError, match=r"'av1'; expected H\.264 or H\.265"):
        PacketDecoder().decode_message(make_message(0, b"", "av1"))


def test_decoder_without_pyav_names_the_package():
    script = (
        "import sys, types; sys.modules['av'] = None\n"
        "from critcam_ros.io.video.packet_stream import PacketDecoder\n"
        "PacketDecoder().decode_message(types.SimpleNamespace(format='h264'))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stderr.endswith("pip install av\n")
