"""The odometry, IMU, static TF and GPS of a bag, as the samples and the geotag of each frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from critcam_ros.errors import InputError
from critcam_ros.io.frames import Frame, WarningHandler
from critcam_ros.io.gps import MAX_FIX_AGE_NS, GpsTopicSelector, parse_nav_sat_fix
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.rosbag.gps_track import GpsTrack, repair_message_times
from critcam_ros.io.rosbag.topic_cursor import TopicCursor
from critcam_ros.io.sensor_options import SensorOptions
from critcam_ros.sensors import topics as sensor_topics
from critcam_ros.sensors.messages import SampleConverter
from critcam_ros.sensors.position_track import ODOMETRY_ERRORS
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, GpsSample, MountingSample, PoseSample, Sample
from critcam_ros.stamps import get_stamp_ns
from critcam_ros.text_files import prefix_errors

GPS_TYPES = ("NavSatFix",)
_SampleRecord = tuple[list[Sample], int, int]  # the samples of one message, its log time and its stamp


class _MotionReader:
    """Reads the odometry or the IMU topic in step with the frames."""

    def __init__(self, records: Iterable[_SampleRecord]) -> None:
        self._cursor = TopicCursor(records)
        self._last_sample: Sample | None = None

    def read_samples(self, log_ns: int, stamp_ns: int) -> list[Sample]:
        """Return the unread samples for the frame with this log time and stamp.

        If the odometry is slower than the lookahead, they include the first pose after `stamp_ns`. It changes no
        decision, and lets the gate interpolate the frame's pose.
        """
        samples = self._read_until(log_ns, stamp_ns + SAMPLE_LOOKAHEAD_NS)
        before = self._last_sample
        after = self._cursor.next_item[-1] if self._cursor.next_item else None
        if isinstance(before, PoseSample) and isinstance(after, PoseSample):
            max_stamp_ns = before.stamp_ns + round(ODOMETRY_ERRORS.max_gap_s * 1e9)
            if before.stamp_ns < stamp_ns < after.stamp_ns <= max_stamp_ns:
                samples += self._read_until(log_ns, after.stamp_ns)
        return samples

    def _read_until(self, log_ns: int, max_stamp_ns: int) -> list[Sample]:
        samples = [sample for item in self._cursor.read_until(log_ns, max_stamp_ns) for sample in item]
        self._last_sample = samples[-1] if samples else self._last_sample
        return samples


class BagSensors:
    """Selects and reads the sensor topics. `camera_frame` is the images' frame_id."""

    def __init__(self, bag: Bag, camera_frame: str, options: SensorOptions, warn: WarningHandler) -> None:
        self._bag = bag
        self._camera_frame = camera_frame
        self._options = options
        self._warn = warn
        self._message_types = {name: topic.message_type for name, topic in bag.topics.items() if topic.is_readable}
        self.odometry_topic = self._find_topic("odometry_topic", sensor_topics.ODOMETRY_TYPES)
        self.imu_topic = self._find_topic("imu_topic", sensor_topics.IMU_TYPES)
        self.gps_topic = self._find_topic("gps_topic", GPS_TYPES) or self._select_gps_topic()

    def describe_unused_topics(self) -> list[str]:
        """Return a line for each parameter that could add a motion prior."""
        if not self._options.use_priors:
            return []
        return sensor_topics.describe_unused_topics(self._message_types, self.odometry_topic, self.imu_topic)

    def annotate_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield each frame with its fix, the samples up to SAMPLE_LOOKAHEAD_NS after it, and the next pose."""
        if not (self.gps_topic or self.odometry_topic or self.imu_topic):
            yield from frames
            return
        gps_track = GpsTrack(self._bag.read_messages([self.gps_topic]) if self.gps_topic else ())
        readers = self._open_motion_readers()
        gps_cursor = TopicCursor(self._read_fixes())
        records = ((frame, frame.log_ns or 0, frame.stamp_ns) for frame in frames)
        for frame, log_ns, stamp_ns in repair_message_times(records):
            fix = gps_track.find_fix(log_ns, stamp_ns)
            max_stamp_ns = stamp_ns + SAMPLE_LOOKAHEAD_NS
            samples = [sample for reader in readers for sample in reader.read_samples(log_ns, stamp_ns)]
            gps_records = list(gps_cursor.read_until(log_ns, max_stamp_ns))
            if all(abs(latency_ns - (log_ns - stamp_ns)) <= MAX_FIX_AGE_NS for _, latency_ns in gps_records):
                samples += (sample for sample, _ in gps_records)
            elif fix:  # the receiver has its own clock, so the position is found by log time, as for the geotag
                samples.append(fix.to_sample(frame.stamp_ns))
            yield replace(frame, fix=fix, samples=tuple(samples))

    def _open_motion_readers(self) -> list[_MotionReader]:
        names = [name for name in (self.odometry_topic, self.imu_topic) if name]
        if not names:
            return []
        converter = SampleConverter()
        converter.set_camera_frame(self._camera_frame)
        tf_topics = sensor_topics.find_static_tf_topics(self._message_types)
        tf_count = sum(self._bag.topics[name].message_count for name in tf_topics)
        for name, _, message in islice(self._bag.read_messages(tf_topics), tf_count):
            converter.convert_message(self._message_types[name], message)
        return [_MotionReader(self._read_samples(name, converter)) for name in names]

    def _read_samples(self, name: str, converter: SampleConverter) -> Iterator[_SampleRecord]:
        has_samples = False
        for _, log_ns, message in self._bag.read_messages([name]):
            with prefix_errors(name):
                samples = converter.convert_message(self._message_types[name], message)
            if samples and not isinstance(samples[-1], MountingSample):
                has_samples = True
                yield samples, log_ns, samples[-1].stamp_ns
        if not has_samples:
            self._warn(f"{name} has no valid measurement, and is not used as a motion prior")

    def _read_fixes(self) -> Iterator[tuple[tuple[GpsSample, int], int, int]]:
        """Yield the ((sample, log time - stamp), log time, stamp) of each fix."""
        for _, log_ns, message in self._bag.read_messages([self.gps_topic]) if self.gps_topic else ():
            if fix := parse_nav_sat_fix(message):
                stamp_ns = get_stamp_ns(message)
                yield (fix.to_sample(stamp_ns), log_ns - stamp_ns), log_ns, stamp_ns

    def _find_topic(self, parameter: str, type_names: tuple[str, ...]) -> str:
        """Return the bag's spelling of the topic that the option `parameter` names; empty if there is none."""
        name = getattr(self._options, parameter)
        if not name:
            return ""
        candidates = self._list_topics(type_names)
        for candidate in candidates:
            if candidate.strip("/") == name.strip("/"):
                self._bag.get_typestore(self._bag.topics[candidate])  # raises for a type without a definition
                return candidate
        choices = ", ".join(candidates) or "there is none"
        problem = f"{parameter} is {name}; expected a topic of {' or '.join(type_names)} in {self._bag.name}: {choices}"
        if name not in self._options.optional_topics:
            raise InputError(problem)
        self._warn(problem)
        return ""

    def _list_topics(self, type_names: tuple[str, ...]) -> list[str]:
        message_types = sorted(self._message_types.items())
        return [name for name, message_type in message_types if sensor_topics.get_type_name(message_type) in type_names]

    def _select_gps_topic(self) -> str:
        names = self._list_topics(GPS_TYPES)
        if len(names) <= 1:
            return "".join(names)
        selector = GpsTopicSelector()
        for name, log_ns, message in self._bag.read_messages(names):
            selector.add_message(name, log_ns, message)
        if selector.topic:
            self._warn(f"of {len(names)} NavSatFix topics, {selector.topic} is used; gps_topic selects another")
        return selector.topic or ""
