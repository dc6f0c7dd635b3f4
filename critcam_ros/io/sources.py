"""Bags, videos and image directories as one indexed stream of frames, each with its camera."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from critcam_ros.camera.model import Camera
from critcam_ros.camera.plausibility import check_plausibility
from critcam_ros.camera.selection import CameraSelector
from critcam_ros.errors import InputError
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import IMAGE_SUFFIXES
from critcam_ros.io.files.reader import MediaFileReader
from critcam_ros.io.files.selection import select_files
from critcam_ros.io.frames import DataLossMessage, Frame, Reader, log_warning
from critcam_ros.io.rosbag.storage import is_bag
from critcam_ros.io.sensor_options import SensorOptions
from critcam_ros.io.timeline import LOOKAHEAD_COUNT, measure_elapsed_times
from critcam_ros.sensors.samples import MountingSample, Sample

MAX_WARNING_COUNT = 20
_INITIAL_SAMPLE_WINDOW_NS = 2 * 10**9
MAX_PRINCIPAL_POINT_OFFSET = 0.15  # from the image centre, as a fraction of the width or the height


def open_source(
    paths: str | Path | Sequence[str | Path],
    calibration: str | Path | None = None,
    camera_name: str | None = None,
    rectified: str = "auto",
    topic: str | None = None,
    start: float = 0.0,
    end: float = math.inf,
    order_by_name: bool = False,
    sensors: SensorOptions | None = None,
) -> Source:
    """Return the frames of one input, or of several inputs in sequence.

    Args:
        paths: Bags, or videos, images and directories of them.
        calibration: A calibration file, which overrides CameraInfo and EXIF.
        camera_name: The camera in `calibration`, if it holds several.
        rectified: `true`, `false`, or `auto` to infer it from the topic name.
        topic: A bag's image topic, if it has several.
        start: The start of the time range, in seconds from the first frame.
        end: The exclusive end of the time range, in seconds from the first frame.
        order_by_name: Number the images as a list of frame numbers does: every file, in name order. By default
            files are ordered by capture time and camera, and duplicates and further spectral bands are no frames.
        sensors: The odometry, IMU, GPS and companion topics of a bag, and whether frames get motion priors.
    """
    if not 0 <= start < end:
        raise InputError(f"the time range is {start:g} to {end:g} s; expected 0 <= start < end")
    if camera_name and not calibration:
        raise InputError(f"--camera-name {camera_name} selects a camera in a calibration file; expected --camera too")
    input_paths = [Path(path) for path in ([paths] if isinstance(paths, (str, Path)) else paths)]
    warning_log = WarningLog()
    sensors = sensors or SensorOptions()
    unused_topic_notes = []
    companion_topics = []
    reader: Reader
    if _are_bags(input_paths):
        from critcam_ros.io.rosbag.frames import BagReader

        reader = BagReader(input_paths, topic, rectified, warning_log.add_warning, not calibration, sensors)
        unused_topic_notes = reader.sensors.describe_unused_topics()
        companion_topics = [companion.topic for companion in reader.companion_readers]
        input_type = "bag"
        topic = reader.topic
    elif topic:
        raise InputError(f"--topic {topic} requires a bag, but {input_paths[0]} has no topics")
    elif sensors.required_topics:
        raise InputError(f"the topic {sensors.required_topics[0]} requires a bag, but {input_paths[0]} has no topics")
    else:
        cameras = select_files(input_paths, order_by_name, warning_log.add_warning)
        reader = MediaFileReader(cameras, warning_log.add_warning)
        input_type = reader.input_type
    topic = topic or ""
    camera_selector = CameraSelector.from_settings(topic, rectified, calibration, camera_name)
    name = input_paths[0].resolve().name
    return Source(
        name,
        input_type,
        topic,
        reader,
        camera_selector,
        start,
        end,
        warning_log,
        sensors.use_priors,
        unused_topic_notes,
        companion_topics,
    )


def _are_bags(paths: Sequence[Path]) -> bool:
    """Return whether all `paths` are bags. Raises InputError if only some are, or if one does not exist."""
    bag_paths = []
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: no such file or directory")
        files = list(path.iterdir()) if path.is_dir() else [path]
        image_count = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
        # The majority decides, so that neither a bag among images nor a screenshot beside a bag changes the type.
        if sum(map(is_bag, files)) >= max(image_count, 1):
            bag_paths.append(path)
    if 0 < len(bag_paths) < len(paths):
        other_path = next(path for path in paths if path not in bag_paths)
        raise InputError(f"{bag_paths[0]} is a bag, but {other_path} is not; expected all bags, or images and videos")
    return bool(bag_paths)


def _select_relevant_samples(samples: Sequence[Sample], stamp_ns: int) -> tuple[Sample, ...]:
    """Return the samples that a gate which starts at `stamp_ns` may depend on."""
    return tuple(
        sample
        for sample in samples
        if isinstance(sample, MountingSample) or abs(sample.stamp_ns - stamp_ns) <= _INITIAL_SAMPLE_WINDOW_NS
    )


class WarningLog:
    """Logs and stores the first MAX_WARNING_COUNT distinct warnings."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add_warning(self, message: str) -> None:
        is_loss = isinstance(message, DataLossMessage)  # has its own limit, so that other warnings cannot displace it
        stored_count = sum(isinstance(stored, DataLossMessage) == is_loss for stored in self.messages)
        if message not in self.messages and stored_count < MAX_WARNING_COUNT:
            self.messages.append(message)
            log_warning(message)


@dataclass
class Source:
    """An iterable of frames. Each iteration reads the input again, in constant memory."""

    name: str
    input_type: str  # "bag", "video", "image directory" or "set of images and videos"
    topic: str  # empty unless the input is a bag
    reader: Reader
    camera_selector: CameraSelector
    start_s: float
    end_s: float
    warning_log: WarningLog
    use_priors: bool = True
    unused_topic_notes: Sequence[str] = ()  # one line for each parameter that could add a motion prior
    companion_topics: Sequence[str] = ()
    skipped_count: int = field(default=0, init=False)  # the number of frames that were read before `start_s`

    @property
    def frame_count(self) -> int | None:
        """An estimate of the frame count, for progress bars."""
        return self.reader.frame_count if self.is_full_range else None

    @property
    def is_full_range(self) -> bool:
        """Whether the time range is unrestricted."""
        return self.start_s == 0 and self.end_s == math.inf

    @property
    def files(self) -> list[MediaFile]:
        """The image and video files in reading order, whatever the time range; empty for a bag."""
        return self.reader.files if isinstance(self.reader, MediaFileReader) else []

    @property
    def file_names(self) -> list[str]:
        """The image file names, by frame index; empty unless the input has only images."""
        if self.input_type != "image directory":
            return []
        return [file.name for file in self.files] if self.is_full_range else [frame.name for frame in self]

    @property
    def warnings(self) -> list[str]:
        return self.warning_log.messages

    def warn(self, message: str) -> None:
        self.warning_log.add_warning(message)

    def __iter__(self) -> Iterator[Frame]:
        camera = None  # a frame without an image repeats the previous camera
        is_first_image = True
        for index, frame in enumerate(self._read_time_range()):
            if frame.image:
                camera = self._select_camera(frame, frame.image.size, is_first_image and not frame.has_unusual_size)
                is_first_image &= frame.has_unusual_size
            yield replace(frame, index=index, camera=camera, samples=frame.samples if self.use_priors else ())

    def _read_time_range(self) -> Iterator[Frame]:
        self.skipped_count = 0
        start_ns = round(self.start_s * 1e9)
        elapsed_ns = 0
        is_empty = True
        initial_samples: tuple[Sample, ...] = ()
        frames = self.reader.read_frames(start_ns)
        lookahead_count = 0 if self.is_full_range else LOOKAHEAD_COUNT
        timed_frames = measure_elapsed_times(frames, attrgetter("stamp_ns"), attrgetter("log_ns"), lookahead_count)
        for frame, elapsed_ns in timed_frames:
            if elapsed_ns >= self.end_s * 1e9:
                break
            if is_empty:
                initial_samples = _select_relevant_samples(initial_samples + frame.samples, frame.stamp_ns)
            if elapsed_ns < start_ns:
                self.skipped_count += 1
            else:
                yield replace(frame, samples=initial_samples) if is_empty else frame
                is_empty = False
        if is_empty:
            detail = f" in that time range: it lasts {elapsed_ns / 1e9:.1f} s" if self.skipped_count else ""
            raise InputError(f"{self.name} holds no frames{detail}")

    def _select_camera(self, frame: Frame, image_size: tuple[int, int], is_first_image: bool) -> Camera | None:
        """A calibration file must fit the first image of the usual size; any other mismatch is a warning."""
        file_camera = self.camera_selector.file_camera
        try:
            camera = self.camera_selector.select_camera(frame.camera, image_size, frame.orientation, frame.stored_size)
        except InputError as error:
            if is_first_image and file_camera:
                raise
            self.warn(f"{error}: such frames are processed without a calibration")
            return None
        if camera and file_camera:
            try:
                check_plausibility(camera)
            except InputError as error:
                self.warn(f"the calibration file is used as given, but {error}")
        stated_camera = file_camera or frame.camera
        if camera and stated_camera and not stated_camera.width:
            width, height = image_size
            if max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5)) > MAX_PRINCIPAL_POINT_OFFSET:
                self.warn(
                    f"the calibration has no image size, and its principal point ({camera.cx:g}, {camera.cy:g}) "
                    f"is far from the centre of a {width}x{height} image"
                )
        return camera
