"""H.264 and H.265 in ROS messages, for the node and for bags. PyAV is imported only when a packet is decoded.

Messages are duck-typed, so those of rclpy and of rosbags both work.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from critcam_ros.errors import InputError
from critcam_ros.io.frames import Frame
from critcam_ros.io.video.access_units import AccessUnit, AccessUnitParser
from critcam_ros.stamps import get_stamp_ns

# Besides sensor_msgs/msg/CompressedImage, whose `format` tells video from still images.
VIDEO_MESSAGE_TYPES = ("foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket")
CORRUPT_FRAME_ERROR = "the video frame is corrupt, or predicted from a corrupt frame"
# Frame numbers may wrap at 16, so the loss of that many frames can leave no trace in the stream itself.
MAX_STAMP_STEP_PERIODS = 15
_STAMP_HISTORY_LENGTH = 32
_CODEC_PATTERNS = {"h264": re.compile(r"[hx]\.?264|avc"), "hevc": re.compile(r"[hx]\.?265|hevc")}
_STILL_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def is_video_message(message: Any) -> bool:
    """Return whether an image message of any type is for `PacketDecoder`, as opposed to `picture_of`."""
    if hasattr(message, "pts") or hasattr(message, "timestamp"):
        return True
    has_codec = _find_codec(getattr(message, "format", "")) is not None
    return has_codec and not bytes(message.data[:4]).startswith(_STILL_IMAGE_SIGNATURES)


class PacketDecoder:
    """Decodes one topic. It needs every message, in order, also those whose frames the caller skips.

    With `is_live` it uses one thread, because each further one delays the frames by a period.
    """

    def __init__(self, is_live: bool = True) -> None:
        self.skipped_count = 0  # the coded frames before the stream's first parameter sets
        self.has_started = False  # whether a frame was decoded; a stream joined between keyframes needs the next one
        self._thread_count = 1 if is_live else 0
        self._stream: _Stream | None = None

    @property
    def awaits_intra_frame(self) -> bool:
        """Whether messages give no frames: before the first intact one, or without parameter sets after a flush."""
        return not self.has_started or not (self._stream is None or self._stream.has_parameters)

    def decode_message(self, message: Any, stamp_ns: int | None = None) -> list[Frame]:
        """Return the frames that this message completes, in presentation order, each with its own stamp.

        A frame that is concealed, or predicted from a lost one, has an `error` and no `image`. Frames before the first
        intact one are omitted. `stamp_ns` replaces the message's stamp.

        Raises:
            InputError: If the codec is neither H.264 nor H.265, or PyAV is not installed.
        """
        format_name = message.encoding if hasattr(message, "pts") else message.format
        if (codec := _find_codec(format_name)) is None:
            raise InputError(f"the video format is {format_name[:40]!r}; expected H.264 or H.265")
        frames = []
        if self._stream is None or self._stream.codec != codec:
            frames = self.flush()
            self._stream = _Stream(codec, self._thread_count)
        stamp_ns = get_stamp_ns(message) if stamp_ns is None else stamp_ns
        units = self._stream.parser.parse_message(bytes(message.data), stamp_ns)
        return frames + self._decode_units(self._stream, units)

    def flush(self) -> list[Frame]:
        """End the stream, and return the frames that were held for reordering."""
        stream = self._stream
        self._stream = None
        if stream is None:
            return []
        return self._decode_units(stream, stream.parser.flush()) + self._omit_leading_errors(stream.decode_unit(None))

    def _decode_units(self, stream: _Stream, units: Iterable[AccessUnit]) -> list[Frame]:
        frames = []
        for unit in units:
            stream.has_parameters |= unit.has_sequence_parameters
            if stream.has_parameters:
                frames += stream.decode_unit(unit)
            else:
                self.skipped_count += 1
        return self._omit_leading_errors(frames)

    def _omit_leading_errors(self, frames: list[Frame]) -> list[Frame]:
        while frames and not self.has_started:
            if frames[0].image:
                self.has_started = True
            else:
                del frames[0]
        return frames


class _Stream:
    """The parser and the decoder for one codec."""

    def __init__(self, codec: str, thread_count: int) -> None:
        try:
            from critcam_ros.io.video.stream_decoder import StreamDecoder
        except ImportError:
            raise InputError("decoding H.264 or H.265 requires PyAV 17 or later: pip install av") from None
        self.codec = codec
        self.parser = AccessUnitParser(codec)
        self.has_parameters = False
        self._decoder = StreamDecoder(codec, thread_count)
        self._stamps_ns: deque[int] = deque(maxlen=_STAMP_HISTORY_LENGTH)

    def decode_unit(self, unit: AccessUnit | None) -> list[Frame]:
        """Return the frames that `unit` completes; for None, all remaining ones."""
        if unit is None or unit.stamp_ns is None:
            timed_images = self._decoder.flush()
        else:
            timed_images = self._decoder.decode_packet(unit.to_bytes(), unit.stamp_ns, self._follows_gap(unit.stamp_ns))
        return [Frame(stamp_ns, image, error="" if image else CORRUPT_FRAME_ERROR) for stamp_ns, image in timed_images]

    def _follows_gap(self, stamp_ns: int) -> bool:
        """Add a stamp to the history, and return whether it is MAX_STAMP_STEP_PERIODS after the latest one."""
        stamps_ns = self._stamps_ns
        has_gap = False
        if len(stamps_ns) > 4:  # the mean period is robust against stamps that are taken on arrival, in bursts
            period_ns = (max(stamps_ns) - min(stamps_ns)) / (len(stamps_ns) - 1)
            has_gap = 0 < MAX_STAMP_STEP_PERIODS * period_ns < stamp_ns - max(stamps_ns)
        if has_gap:
            stamps_ns.clear()
        stamps_ns.append(stamp_ns)
        return has_gap


def _find_codec(format_name: str) -> str | None:
    """Return FFmpeg's name of the codec in a format such as `H.264`, `libx264` or `hevc;nv12;bgr8;bgr8`."""
    return next((codec for codec, pattern in _CODEC_PATTERNS.items() if pattern.search(format_name.lower())), None)
