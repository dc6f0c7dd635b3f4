"""Videos as upright frames, stamped with their presentation times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from critcam_ros.io.frames import DataLossMessage, Frame, WarningHandler
from critcam_ros.io.image_headers import check_size
from critcam_ros.io.telemetry.log import TelemetryLog
from critcam_ros.io.telemetry.sources import read_telemetry
from critcam_ros.io.video.colour import ColourConverter, check_colour_matrix
from critcam_ros.io.video.container import get_duration_s, open_container, parse_creation_time, read_packets
from critcam_ros.io.video.decoder import decode_first_frame, decode_stream, select_decoder_options
from critcam_ros.io.video.deinterlacing import deinterlace_frames
from critcam_ros.io.video.image import VideoImage
from critcam_ros.io.video.layout import FrameLayout, read_layout, select_track
from critcam_ros.io.video.packet_stream import CORRUPT_FRAME_ERROR
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS
from critcam_ros.text_files import prefix_errors

_MAX_FRAME_RATE_HZ = 1000  # exclusive; a higher value is the time base of a variable-rate stream
_DEFAULT_FRAME_RATE_HZ = 30
_SEEK_MARGIN_NS = 2 * 10**9  # a seek uses decoding times, and may land inside an open GOP


class VideoReader:
    """Reads several video files as one sequence, each starting one frame period after the previous one ends."""

    def __init__(self, paths: Sequence[Path], warn: WarningHandler) -> None:
        self._videos = [_VideoFile(path, warn) for path in paths]
        self.frame_count: int | None = sum(video.frame_count for video in self._videos) or None

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield the frames in order. Those within `skip_ns` of the first may be omitted, but never the first."""
        first_stamp_ns = next_stamp_ns = None
        for video in self._videos:
            offset_ns = None
            for frame in video.read_frames(skip_ns - (next_stamp_ns or 0) + (first_stamp_ns or 0)):
                if first_stamp_ns is None or next_stamp_ns is None:
                    first_stamp_ns = next_stamp_ns = frame.stamp_ns
                if offset_ns is None:
                    offset_ns = next_stamp_ns - frame.stamp_ns
                frame.shift_stamps(offset_ns)
                next_stamp_ns = frame.stamp_ns + video.frame_period_ns
                yield frame


class _VideoFile:
    """Opening checks the headers and the first frame, so that an unsupported file is refused before any work."""

    def __init__(self, path: Path, warn: WarningHandler) -> None:
        self._path = path
        self._warn = warn

        def warn_with_name(message: str) -> None:
            warn(f"{path.name}: {message}")

        with open_container(path) as container, prefix_errors(path):
            stream = select_track(container, warn_with_name)
            self._stream_index = stream.index
            if stream.codec_context.width:
                check_size(stream.codec_context.width, stream.codec_context.height)
            # An elementary stream has no timestamps, and only the decoder knows its frame rate.
            rate_hz = stream.codec_context.framerate if stream.start_time is None else stream.guessed_rate
            if not (rate_hz and rate_hz < _MAX_FRAME_RATE_HZ):
                rate_hz = _DEFAULT_FRAME_RATE_HZ
            self.frame_period_ns = round(10**9 / float(rate_hz))
            self.frame_count = stream.frames or round(get_duration_s(container) * 1e9 / max(self.frame_period_ns, 1))
            self._creation_time = parse_creation_time(container)
            self._decoder_options = select_decoder_options(path, stream)
            self._layout = FrameLayout()
            if (first_frame := decode_first_frame(stream, read_packets(container, stream, warn))) is not None:
                check_colour_matrix(first_frame)
                self._layout = read_layout(stream, first_frame, warn_with_name)
            self._start_ns = round((stream.start_time or 0) * stream.time_base * 10**9)
            self._telemetry = read_telemetry(path, container.streams, self._start_ns, warn)

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield the first frame, then those from no later than `skip_ns` after it."""
        if skip_ns <= _SEEK_MARGIN_NS:
            yield from self._read_frames_from(None)
        elif first_frame := next(self._read_frames_from(None), None):
            first_stamp_ns = first_frame.stamp_ns  # the caller changes the frame's stamp
            yield first_frame
            later_frames = self._read_frames_from(first_stamp_ns + skip_ns - _SEEK_MARGIN_NS)
            yield from (frame for frame in later_frames if frame.stamp_ns > first_stamp_ns)

    def _read_frames_from(self, seek_ns: int | None) -> Iterator[Frame]:
        converter = ColourConverter()
        with open_container(self._path) as container:
            stream = container.streams[self._stream_index]
            time_base_ns = stream.time_base * 10**9
            previous_elapsed_ns = None
            stamp_ns = -self.frame_period_ns
            if seek_ns is not None and stream.start_time is not None:
                container.seek(int(seek_ns / time_base_ns), stream=stream)
            timed_frames = decode_stream(stream, self._decoder_options, read_packets(container, stream, self._warn))
            for pts, video_frame in deinterlace_frames(timed_frames):
                stamp_ns = round(pts * time_base_ns) if pts is not None else stamp_ns + self.frame_period_ns
                image = None if video_frame is None else VideoImage(video_frame, self._layout, converter)
                elapsed_ns = stamp_ns - self._start_ns
                frame = self._make_frame(image, stamp_ns, elapsed_ns)
                if not self._telemetry.is_empty:
                    _add_telemetry(frame, self._telemetry, previous_elapsed_ns, elapsed_ns)
                previous_elapsed_ns = elapsed_ns
                yield frame

    def _make_frame(self, image: VideoImage | None, stamp_ns: int, elapsed_ns: int) -> Frame:
        if image is None:
            self._warn(DataLossMessage(f"{self._path.name} is corrupt: some frames cannot be decoded"))
            return Frame(stamp_ns, None, error=CORRUPT_FRAME_ERROR)
        frame = Frame(stamp_ns, image, orientation=self._layout.orientation, stored_size=image.stored_size)
        if self._creation_time:
            with suppress(OverflowError):  # from a corrupt pts
                frame.capture_time = self._creation_time + timedelta(microseconds=elapsed_ns // 1000)
        return frame


def _add_telemetry(frame: Frame, log: TelemetryLog, previous_elapsed_ns: int | None, elapsed_ns: int) -> None:
    """Set the frame's fix, samples and camera. The elapsed times count from the start of the video."""
    if previous_elapsed_ns is None:
        previous_elapsed_ns = elapsed_ns - 2 * SAMPLE_LOOKAHEAD_NS
    frame.fix = log.get_fix(elapsed_ns)
    offset_ns = frame.stamp_ns - elapsed_ns
    frame.samples = tuple(log.list_samples(previous_elapsed_ns, elapsed_ns, offset_ns, frame.orientation == 1))
    frame.camera = log.get_camera(elapsed_ns, *frame.image.size) if frame.image else None
