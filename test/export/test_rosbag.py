"""The thinned bag: its location, time range and message definitions."""

import resource
import sqlite3
from contextlib import closing

import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from critcam_ros import InputError
from critcam_ros.export.rosbag import write_thinned_bag
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import open_source

from support.recordings import START_NS, STEP_NS, MessageFactory, make_noise_images, make_sequence_records, write_bag


def write_input_bag(directory, bag_format, image_count=10, extra_records=()):
    records = [*make_sequence_records(bag_format, make_noise_images(image_count)), *extra_records]
    return write_bag(directory / "bag", bag_format, sorted(records, key=lambda record: record[1]))


@pytest.mark.parametrize("name", ["Flight #2", "why?", "50%25"])
def test_thinned_sqlite_bag_is_written_inside_directory_with_uri_characters(tmp_path, name):
    source = open_source(write_input_bag(tmp_path, "sqlite"))
    (tmp_path / name).mkdir()
    output_path = write_thinned_bag(source, {0, 3}, tmp_path / name / "thinned")
    assert {path.name for path in tmp_path.iterdir()} == {"bag", name}
    assert len(list(open_source(output_path))) == 2


@pytest.mark.parametrize("image_count", [200, 80])
def test_carried_topic_covers_time_range_beyond_accepted_frames(tmp_path, image_count):
    times_ns = [START_NS + index * STEP_NS for index in range(200)]
    fix_records = [("/gps", time_ns, MessageFactory().fix(time_ns, 1.0, 2.0, 3.0)) for time_ns in times_ns]
    source = open_source(write_input_bag(tmp_path, "mcap", image_count, fix_records), start=2, end=7)
    output_path = write_thinned_bag(source, {30}, tmp_path / "thinned", ["/gps"])
    log_times_ns = [log_ns for _, log_ns, _ in Bag(output_path).read_records(["/gps"])]
    assert log_times_ns == times_ns[20:161]  # 1 to 8 s


@pytest.mark.parametrize("has_definitions", [True, False])
@pytest.mark.parametrize(("store", "variance"), [(Stores.ROS2_HUMBLE, ()), (Stores.ROS2_JAZZY, (0.5,))])
def test_carried_topic_keeps_type_of_its_distribution(tmp_path, monkeypatch, store, variance, has_definitions):
    monkeypatch.setattr("support.recordings.ROS2", get_typestore(store))
    factory = MessageFactory()
    message = factory.make("sensor_msgs/Range", factory.header(0), 0, 0.1, 0.0, 9.0, 2.5, *variance)
    path = write_input_bag(tmp_path, "sqlite", extra_records=[("/range", START_NS, message)])
    if not has_definitions:
        with closing(sqlite3.connect(path)) as database:
            database.execute("DROP TABLE message_definitions")
    with AnyReader([write_thinned_bag(open_source(path), {0}, tmp_path / "thinned", ["/range"])]) as reader:
        messages = [reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages()]
    assert messages[0].range == 2.5
    assert hasattr(messages[0], "variance") == bool(variance)


@pytest.mark.parametrize("bag_format", ["sqlite", "mcap", "ros1"])
def test_failed_write_raises_input_error_and_leaves_no_bag(tmp_path, bag_format):
    source = open_source(write_input_bag(tmp_path, bag_format, 40))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write to"):
            write_thinned_bag(source, range(40), tmp_path / "thinned")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]
