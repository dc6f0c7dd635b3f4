"""Videos with the tags, colour encodings and faults of real cameras."""

from fractions import Fraction

import av
import cv2
import numpy as np

FRAME_RATE_HZ = 20
PQ_TRANSFER = 16
HLG_TRANSFER = 18
BT2020_PRIMARIES = 9
BT2020_MATRIX = 9
BT2020_WEIGHTS = np.array([0.2627, 0.678, 0.0593])
# ITU-R BT.2087
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def make_panning_images(count, size=(128, 96), step_px=2):
    """Return BGR views of a smooth random texture, each `step_px` to the right of the previous one."""
    width, height = size
    texture_width = width + count * step_px
    texture = np.random.default_rng(0).integers(30, 220, (height // 8, texture_width // 8, 3), np.uint8)
    texture = cv2.resize(texture, (texture_width, height))
    return [texture[:, index * step_px :][:, :width].copy() for index in range(count)]


def write_tagged_video(
    path, frames, codec="libx264", *, rotation_deg=0, mirrored=False, tags=None, edit_packets=list, **encoder_settings
):
    """Write BGR arrays or av frames and return `path`. `edit_packets` maps the list of packets to those written."""
    frames = [
        av.VideoFrame.from_ndarray(frame, "bgr24") if isinstance(frame, np.ndarray) else frame for frame in frames
    ]
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"} if tags else {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, FRAME_RATE_HZ)
        defaults = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": "yuv420p", "thread_count": 1}
        for name, value in (defaults | encoder_settings).items():
            setattr(stream.codec_context, name, value)
        if rotation_deg or mirrored:
            stream.set_display_rotation(rotation_deg, hflip=mirrored)
        packets = []
        for index, frame in enumerate(frames):
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE_HZ)
            packets += stream.encode(frame)
        container.mux(edit_packets(packets + stream.encode()))
    return path


def convert_to_nits(image):
    """Return the BT.2020 RGB display light of an SDR BGR image whose white is 203 cd/m2."""
    return 203 * (image[..., ::-1] / 255) ** 2.4 @ BT709_TO_BT2020.T


def encode_nits(nits, transfer):
    """Return the PQ or HLG signal of display light (ITU-R BT.2100)."""
    if transfer == PQ_TRANSFER:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    scene = (nits / 1000) ** (1 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.178833 * np.log(np.abs(12 * scene - 0.284669)) + 0.559911)


def convert_to_ycbcr(rgb, weights=BT2020_WEIGHTS):
    luma = rgb @ weights
    return np.dstack([luma, (rgb[..., 2] - luma) / (2 - 2 * weights[2]), (rgb[..., 0] - luma) / (2 - 2 * weights[0])])


def make_yuv_frame(yuv, matrix, transfer=2, primaries=2, full_range=False):
    """Return a 16-bit av frame of (height, width, 3) luma and chroma, and the encoder settings that tag it."""
    codes = yuv * 65_535 + (0, 32_768, 32_768) if full_range else (yuv * (219, 224, 224) + (16, 128, 128)) * 256
    frame = av.VideoFrame.from_ndarray(codes.round().clip(0, 65_535).astype(np.uint16), "yuv444p16le")
    return frame, {
        "colorspace": matrix,
        "color_trc": transfer,
        "color_primaries": primaries,
        "color_range": 1 + full_range,
    }


def make_hdr_frame(nits, transfer):
    """Return `make_yuv_frame`'s result for (height, width, 3) BT.2020 RGB display light."""
    return make_yuv_frame(convert_to_ycbcr(encode_nits(nits, transfer)), BT2020_MATRIX, transfer, BT2020_PRIMARIES)


def encode_packets(images, codec="h264", gop_length=10, b_frame_count=0):
    """Return the (frame index, Annex B access unit) of BGR images in decoding order. `codec` is `h264` or `hevc`."""
    context = av.CodecContext.create("libx264" if codec == "h264" else "libx265", "w")
    context.height, context.width = images[0].shape[:2]
    context.pix_fmt = "yuv420p"
    context.time_base = Fraction(1, FRAME_RATE_HZ)
    context.thread_count = 1
    parameters = f"keyint={gop_length}:bframes={b_frame_count}:b-adapt=0:scenecut=0:open-gop=0:repeat-headers=1"
    context.options = {"preset": "ultrafast", "crf": "12"} | (
        {"x264-params": parameters} if codec == "h264" else {"x265-params": parameters + ":log-level=error:info=0"}
    )
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = index
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + context.encode(None)]
