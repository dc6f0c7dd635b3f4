"""Access units without a container to images: the part of `packet_stream` that requires PyAV."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import av

from critcam_ros.io.video.colour import ColourConverter
from critcam_ros.io.video.decoder import STRICT_HEVC_OPTIONS, FrameDecoder
from critcam_ros.io.video.image import VideoImage
from critcam_ros.io.video.layout import FrameLayout

TimedImage = tuple[int, VideoImage | None]  # the stamp in nanoseconds; None for a damaged frame


class StreamDecoder:
    """`codec` is `h264` or `hevc`. A `thread_count` of 0 uses every core."""

    def __init__(self, codec: str, thread_count: int) -> None:
        context = av.CodecContext.create(codec, "r")
        context.thread_count = thread_count
        self._decoder = FrameDecoder(context, STRICT_HEVC_OPTIONS if codec == "hevc" else {}, may_have_dts=True)
        self._converter = ColourConverter()

    def decode_packet(self, data: bytes, stamp_ns: int, follows_loss: bool) -> list[TimedImage]:
        """Return the images that an access unit completes. `follows_loss` marks it as predicted from a lost frame."""
        packet = av.Packet(len(data))  # unlike av.Packet(data), this has the padding that the decoder may read
        packet.update(data)
        return self._make_images(self._decoder.decode_packet(packet, stamp_ns, follows_loss))

    def flush(self) -> list[TimedImage]:
        """Return the remaining images."""
        return self._make_images(self._decoder.flush())

    def _make_images(self, timed_frames: Iterable[tuple[Any, Any]]) -> list[TimedImage]:
        return [
            (stamp_ns, None if video_frame is None else VideoImage(video_frame, FrameLayout(), self._converter))
            for stamp_ns, video_frame in timed_frames
        ]
