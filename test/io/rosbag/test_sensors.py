"""The samples and companions that a bag's frames carry."""

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Gate, InputError
from critcam_ros.cli.main import main
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sensor_options import SensorOptions
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.frame_processing import process_frames
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, GpsSample, GyroSample, MountingSample, PoseSample

from support.recordings import START_NS, STEP_NS, MessageFactory, make_noise_images, write_bag
from support.videos import make_panning_images

FACTORY = MessageFactory()
FRAME_COUNT = 80
STAMPS_NS = [START_NS + index * STEP_NS for index in range(FRAME_COUNT)]
(IMAGE,) = make_noise_images(1)
MOTION_TOPICS = SensorOptions("odom", "/imu")
MOUNTING = MountingSample("base_link", (0.5, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0))


def make_records(topic, make_message, stamps_ns=STAMPS_NS):
    return [(topic, stamp_ns + 10**6, make_message(stamp_ns)) for stamp_ns in stamps_ns]


def write_flight(directory, is_interleaved=True, gps_offset_ns=0):
    records = [
        *make_records("/image", lambda stamp_ns: FACTORY.image(stamp_ns, IMAGE)),
        *make_records("/odom", lambda stamp_ns: FACTORY.odometry(stamp_ns, (1.0, 2.0, 3.0))),
        *make_records("/imu", lambda stamp_ns: FACTORY.imu(stamp_ns, (0.0, 0.0, 0.1))),
        *make_records("/gps1", lambda stamp_ns: FACTORY.fix(stamp_ns, 0.0, 0.0, 0.0, status=-1)),
        *make_records("/gps2", lambda stamp_ns: FACTORY.fix(stamp_ns + gps_offset_ns, 47.0, 8.0, 5.0), STAMPS_NS[::4]),
        ("/tf_static", STAMPS_NS[-1], FACTORY.camera_transform(MOUNTING.position, MOUNTING.orientation)),
    ]
    return write_bag(directory, "mcap", sorted(records, key=lambda record: record[1]) if is_interleaved else records)


def list_stamps(frame, sample_type):
    return [sample.stamp_ns for sample in frame.samples if isinstance(sample, sample_type)]


@pytest.mark.parametrize("is_interleaved", [True, False])
def test_every_sample_arrives_once_with_first_frame_whose_lookahead_covers_it(tmp_path, is_interleaved):
    frames = list(open_source(write_flight(tmp_path / "bag", is_interleaved), sensors=MOTION_TOPICS))
    assert MOUNTING in frames[0].samples
    for sample_type, stamps_ns in ((PoseSample, STAMPS_NS), (GyroSample, STAMPS_NS), (GpsSample, STAMPS_NS[::4])):
        arrivals = [(stamp_ns, frame.stamp_ns) for frame in frames for stamp_ns in list_stamps(frame, sample_type)]
        assert arrivals == [(stamp_ns, max(stamp_ns - SAMPLE_LOOKAHEAD_NS, START_NS)) for stamp_ns in stamps_ns]


def test_time_range_keeps_mounting_and_recent_samples(tmp_path):
    frame = next(iter(open_source(write_flight(tmp_path / "bag"), start=3, sensors=MOTION_TOPICS)))
    assert MOUNTING in frame.samples
    assert list_stamps(frame, PoseSample) == STAMPS_NS[20:63]


def test_samples_follow_frames_across_clock_restart(tmp_path):
    paths = [write_flight(tmp_path / name) for name in "ab"]
    stamps_ns = [list_stamps(frame, PoseSample) for frame in open_source(paths, sensors=MOTION_TOPICS)]
    assert stamps_ns[:FRAME_COUNT] == stamps_ns[FRAME_COUNT:]


def test_gps_with_own_clock_gives_samples_on_image_clock(tmp_path):
    frames = list(open_source(write_flight(tmp_path / "bag", gps_offset_ns=-(10**15))))
    assert [stamp_ns for frame in frames for stamp_ns in list_stamps(frame, GpsSample)] == STAMPS_NS[::4]


def test_source_without_priors_keeps_geotags(tmp_path):
    frames = list(open_source(write_flight(tmp_path / "bag"), sensors=SensorOptions(use_priors=False)))
    assert all(frame.fix and not frame.samples for frame in frames)


@pytest.mark.parametrize("use_priors", [True, False])
def test_replay_reads_use_priors_from_parameter_file(tmp_path, capsys, use_priors):
    (tmp_path / "drone.yaml").write_text(f"use_priors: {use_priors}\n")
    options = ["--end", "0.2", "--config", str(tmp_path / "drone.yaml"), "--out", str(tmp_path / "run")]
    assert main(["replay", str(write_flight(tmp_path / "bag")), *options]) == 0
    assert ("Priors" in capsys.readouterr().out) == use_priors


def test_topic_of_wrong_type_is_rejected_with_candidates(tmp_path):
    with pytest.raises(InputError, match=r"imu_topic is /odom; expected a topic of Imu in .*: /imu$"):
        open_source(write_flight(tmp_path / "bag"), sensors=SensorOptions(imu_topic="/odom"))


def test_replay_names_unused_topics_and_tolerates_absent_topic_of_parameter_file(tmp_path, capsys):
    (tmp_path / "drone.yaml").write_text("gps_topic: /absent\n")
    arguments = [
        "replay",
        str(write_flight(tmp_path / "bag")),
        "--end",
        "0.2",
        "--config",
        str(tmp_path / "drone.yaml"),
    ]
    assert main([*arguments, "--out", str(tmp_path / "unused")]) == 0
    assert "set odometry_topic to /odom" in capsys.readouterr().out
    assert "gps_topic is /absent" in (tmp_path / "unused/warnings.txt").read_text()
    assert main([*arguments, "--out", str(tmp_path / "used"), "--set", "odometry_topic=/odom"]) == 0
    assert "odometry_topic" not in capsys.readouterr().out
    pose = RunDirectory(tmp_path / "used").read_saved_frames()[0].pose
    assert (pose.position, pose.orientation) == (pytest.approx((1.5, 2, 3)), pytest.approx(MOUNTING.orientation))
    assert (pose.frame_id, pose.is_optical_frame) == ("odom", True)


def test_replay_continues_after_corrupt_companion_and_calibration_of_other_shape(tmp_path):
    corrupt_png = bytes(cv2.imencode(".png", IMAGE)[1])[:100]
    records = [
        *make_records("/left/image", lambda stamp_ns: FACTORY.image(stamp_ns, IMAGE), STAMPS_NS[:2]),
        ("/corrupt/image", START_NS, FACTORY.compressed(START_NS, corrupt_png)),
        ("/right/image", START_NS, FACTORY.image(START_NS, IMAGE)),
        ("/right/camera_info", START_NS, FACTORY.info(START_NS, Camera(64, 64, 60.0, 60.0, 31.5, 31.5))),
    ]
    arguments = [str(write_bag(tmp_path / "bag", "mcap", records)), "--companions", "/corrupt/image,/right/image"]
    assert main(["replay", *arguments, "--out", str(tmp_path / "run")]) == 0
    run = RunDirectory(tmp_path / "run")
    assert [(companion.topic, companion.camera) for companion in run.read_companions()] == [("/right/image", None)]
    assert any(warning.startswith("/corrupt/image: ") for warning in run.read_warnings())


def test_replay_saves_nearest_depth_image_at_its_own_rate(tmp_path):
    images = dict(zip(STAMPS_NS, make_panning_images(20, step_px=6), strict=False))
    depth_stamps_ns = STAMPS_NS[1:20:3]

    def make_depth(stamp_ns):
        return FACTORY.image(stamp_ns, np.full((4, 4), STAMPS_NS.index(stamp_ns), np.uint16), "16UC1")

    records = make_records("/left/image", lambda stamp_ns: FACTORY.image(stamp_ns, images[stamp_ns], "bgr8"), images)
    bag_path = write_bag(tmp_path / "bag", "mcap", records + make_records("/range", make_depth, depth_stamps_ns))
    options = ["--companions", "range", "--set", "max_interval=0.2", "--bag"]
    assert main(["replay", str(bag_path), "--out", str(tmp_path / "run"), *options]) == 0
    run = RunDirectory(tmp_path / "run")
    expected = {saved_frame.frame: saved_frame.frame // 3 * 3 + 1 for saved_frame in run.read_saved_frames()}
    depths = {row.frame: cv2.imread(str(run.directory / row.file), -1)[0, 0] for row in run.read_companions()}
    assert len(expected) > 3
    assert depths == expected
    assert Bag(run.directory / "thinned").topics["/range"].message_count == len(set(expected.values()))


@pytest.mark.parametrize("period_ns", [210_000_000, 1_010_000_000])
def test_pose_is_interpolated_if_odometry_period_exceeds_lookahead(tmp_path, period_ns):
    def get_position_m(stamp_ns):
        return ((stamp_ns - START_NS) / 1e9) ** 2

    odometry_stamps_ns = range(START_NS, STAMPS_NS[-1] + period_ns, period_ns)
    records = [
        *make_records("/image", lambda stamp_ns: FACTORY.image(stamp_ns, IMAGE)),
        *make_records(
            "/odom", lambda stamp_ns: FACTORY.odometry(stamp_ns, (get_position_m(stamp_ns), 0, 0)), odometry_stamps_ns
        ),
    ]
    source = open_source(write_bag(tmp_path / "bag", "mcap", records), sensors=SensorOptions("/odom"))
    poses = [decision.pose for _, decision in process_frames(source, Gate())]
    sample_times_ns = np.array(odometry_stamps_ns) - START_NS
    expected_m = np.interp(
        np.array(STAMPS_NS) - START_NS, sample_times_ns, list(map(get_position_m, odometry_stamps_ns))
    )
    assert [pose and pose.position[0] for pose in poses] == pytest.approx(expected_m.tolist())
