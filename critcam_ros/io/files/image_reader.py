"""Image files as frames, with their capture time, focal length, GPS fix and gimbal orientation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from critcam_ros.errors import InputError
from critcam_ros.io.exif import decode_values
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import SECOND_NS
from critcam_ros.io.files.ordering import select_capture_times
from critcam_ros.io.files.photo_tags import parse_camera, parse_fix, parse_gimbal_orientation
from critcam_ros.io.frames import Frame, WarningHandler

_MILLISECOND_NS = 10**6


class ImageFileReader:
    """Reads image files in the given order, and gives them strictly increasing stamps."""

    def __init__(self, files: Sequence[MediaFile], warn: WarningHandler) -> None:
        self.frame_count: int | None = len(files)
        self._files = files
        self._warn = warn

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield one frame per file. `skip_ns` is ignored, because a stamp depends on those before it."""
        for file, stamp_ns in zip(self._files, self._compute_stamps(), strict=True):
            yield _read_frame(file, stamp_ns)

    def _compute_stamps(self) -> Iterator[int]:
        times_ns = select_capture_times(self._files)
        known_times_ns = (time_ns for time_ns in times_ns if time_ns is not None)
        next_known_ns = next(known_times_ns, None)
        stamp_ns = -SECOND_NS
        previous_time_ns = None
        for time_ns in times_ns:
            if time_ns is None:
                # The stamp stays below the next capture time, which would otherwise be displaced too.
                gap_ns = 0 if next_known_ns is None else next_known_ns - stamp_ns
                stamp_ns = max(stamp_ns + min(gap_ns // 2 if gap_ns > 1 else SECOND_NS, SECOND_NS), 0)
            else:
                next_known_ns = next(known_times_ns, None)
                if time_ns > stamp_ns:
                    stamp_ns = time_ns
                elif previous_time_ns is None or time_ns >= previous_time_ns >= stamp_ns - SECOND_NS:
                    stamp_ns += _MILLISECOND_NS  # most cameras record whole seconds, but capture more often
                else:
                    stamp_ns += SECOND_NS
                    self._warn("some capture times decrease in reading order; those images are stamped 1 s apart")
                previous_time_ns = time_ns
            yield stamp_ns


def _read_frame(file: MediaFile, stamp_ns: int) -> Frame:
    try:
        image = file.read_image()
    except (InputError, OSError) as error:
        return Frame(stamp_ns, None, name=file.name, error=str(error))
    fix = parse_fix(decode_values(image.header.exif.gps_tags))
    camera = parse_camera(decode_values(image.header.exif.photo_tags), *image.size)
    band_paths = {band.name: band.path for band in file.band_files if band.path.is_file()}
    orientation = image.header.orientation
    has_gimbal_tags = image.header.suffix in (".jpg", ".tif") and orientation == 1  # the angles are the stored image's
    gimbal_sample = parse_gimbal_orientation(image.read_metadata().xmp, stamp_ns) if has_gimbal_tags else None
    gps_sample = fix.to_sample(stamp_ns) if fix else None
    samples = tuple(sample for sample in (gps_sample, gimbal_sample) if sample)
    return Frame(
        stamp_ns, image, camera, fix, file.name, orientation=orientation, band_paths=band_paths, samples=samples
    )
