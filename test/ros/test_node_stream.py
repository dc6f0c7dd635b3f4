"""One running node, which receives each encoding, fault and service call in sequence."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool

from critcam_ros import Camera, Gate
from critcam_ros.camera.camera_info import parse_camera_info
from critcam_ros.gate.decision import DECISION_COLUMNS, Action, Reason
from critcam_ros.ros.messages import make_camera_info
from critcam_ros.ros.parameters import PARAMETER_FIELDS
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.stamps import get_stamp_ns

from support.malformed_messages import make_malformed_camera_info, make_malformed_image
from support.node_harness import (
    LOSSLESS_ENCODINGS,
    LOSSY_ENCODINGS,
    PERIOD_NS,
    START_NS,
    NodeTestHarness,
    encode_image,
    encode_sequence,
    get_accepted_indices,
)

HOUR_NS = 3600 * 10**9


def filter_by_stamp(messages, start_ns):
    """Return the messages from `start_ns` on. Those of an earlier test may still be in transport."""
    return [message for message in messages if get_stamp_ns(message) >= start_ns]


@pytest.fixture(scope="module")
def module_harness():
    with NodeTestHarness() as harness:
        yield harness


@pytest.fixture(scope="module")
def outputs(module_harness):
    """The messages on the node's output topics. The node starts after the subscriptions exist."""
    outputs = SimpleNamespace(
        keyframes=module_harness.collect_messages(Image, "critcam/keyframe/image"),
        camera_infos=module_harness.collect_messages(CameraInfo, "critcam/keyframe/camera_info"),
        accepted_flags=module_harness.collect_messages(Bool, "critcam/accepted"),
    )
    module_harness.start_node().connect_camera()
    return outputs


@pytest.fixture
def harness(module_harness, outputs, camera):
    module_harness.publish_calibration(camera)
    assert module_harness.call_service("reset").success
    module_harness.spin_for(0.05)
    for messages in vars(outputs).values():
        messages.clear()
    return module_harness


@pytest.fixture(scope="module")
def expected(frames, camera):
    gate = Gate(camera)
    decisions = [gate.process(image, stamp_ns=START_NS + index * PERIOD_NS) for index, image in enumerate(frames)]
    return [decision.to_row() | {"accepted": str(int(decision.accepted))} for decision in decisions]


def test_node_equals_library_and_forwards_accepted_frames_unmodified(harness, outputs, frames, camera, expected):
    messages = encode_sequence(frames)
    decisions = harness.play_messages(messages, camera)
    for column in set(DECISION_COLUMNS) - {"frame", "reference", "segment"}:  # these continue after a reset
        assert [row[column] for row in decisions] == [row[column] for row in expected], column
    assert set(decisions[0]) == {*DECISION_COLUMNS, "accepted", "reference_stamp", "skipped"}
    assert decisions[1]["reference_stamp"] == "1700000000.123456789"
    accepted_messages = [messages[index] for index in get_accepted_indices(decisions)]
    assert len(accepted_messages) >= 4
    harness.wait_until(lambda: len(outputs.keyframes) == len(outputs.camera_infos) == len(accepted_messages))
    harness.wait_until(lambda: len(outputs.accepted_flags) == len(frames))
    assert outputs.keyframes == accepted_messages
    assert outputs.camera_infos == [make_camera_info(camera, message.header) for message in accepted_messages]
    assert [index for index, flag in enumerate(outputs.accepted_flags) if flag.data] == get_accepted_indices(decisions)


@pytest.mark.parametrize("encoding", [name for name in LOSSLESS_ENCODINGS if name != "png"])
def test_node_accepts_same_frames_as_mono8_with_lossless_encoding(harness, frames, camera, expected, encoding):
    assert get_accepted_indices(
        harness.play_messages(encode_sequence(frames[:24], encoding), camera)
    ) == get_accepted_indices(expected[:24])


@pytest.mark.parametrize("encoding", [name for name in LOSSY_ENCODINGS if name != "jpeg"])
def test_node_accepts_similar_frame_count_as_mono8_with_bayer_encoding(harness, frames, camera, expected, encoding):
    decisions = harness.play_messages(encode_sequence(frames[:24], encoding), camera)
    assert abs(len(get_accepted_indices(decisions)) - len(get_accepted_indices(expected[:24]))) <= 1


def test_max_interval_adds_bridges_without_changing_keyframes(harness, camera):
    sequence = render_sequence("sideways", 3, frames=70, camera=camera, speed=0.0012, texture="blocks")
    messages = encode_sequence(sequence.frames())
    unlimited = harness.play_messages(messages, camera)
    assert harness.set_parameter("max_interval", 0.5).successful
    harness.call_service("reset")
    limited = harness.play_messages(messages, camera)
    assert harness.set_parameter("max_interval", 0).successful
    assert get_accepted_indices(limited, Action.KEYFRAME) == get_accepted_indices(unlimited, Action.KEYFRAME) != []
    assert (
        np.diff(get_accepted_indices(limited)).max() * PERIOD_NS
        <= 0.5e9 + PERIOD_NS
        < np.diff(get_accepted_indices(unlimited)).max() * PERIOD_NS
    )


def test_services_force_acceptance_and_start_segment_with_static_camera(harness, frames, camera):
    messages = encode_sequence([frames[0]] * 4)
    decisions = harness.play_messages(messages[:2], camera)
    assert harness.call_service("force_keyframe").success
    decisions += harness.play_messages(messages[2:3], camera)
    assert harness.call_service("reset").success
    decisions += harness.play_messages(messages[3:], camera)
    assert [row["reason"] for row in decisions] == [Reason.FIRST, Reason.CRITICAL, Reason.FORCED, Reason.FIRST]
    assert int(decisions[3]["segment"]) == int(decisions[0]["segment"]) + 1


@pytest.mark.parametrize(
    ("name", "value", "reason_pattern"),
    [
        ("min_overlap", 7, r"min_overlap.*0\.2 (and|to) 0\.95"),
        ("min_overlap", "much", "min_overlap.*a number"),
        ("graph", "sometimes", "one of off, observe, decide"),
        ("queue", "latest", "read-only"),
        ("camera_file", "/no/such/camera.yaml", r"camera\.yaml"),
        ("model", "/no/such/model.json", r"model\.json"),
        ("record", "/proc/runs", "cannot record"),
    ],
)
def test_set_parameters_refuses_invalid_value_with_reason(harness, name, value, reason_pattern):
    result = harness.set_parameter(name, value)
    assert not result.successful
    assert re.search(reason_pattern, result.reason)


def test_describe_parameters_returns_help_of_every_parameter(harness):
    request = DescribeParameters.Request(names=list(PARAMETER_FIELDS))
    descriptors = harness.call_service("describe_parameters", request, DescribeParameters).descriptors
    expected_descriptions = [field.metadata["help"] for field in PARAMETER_FIELDS.values()]
    assert [descriptor.description for descriptor in descriptors] == expected_descriptions


def test_node_keeps_segment_on_earlier_stamp_or_new_size_while_view_continues(harness, frames, camera):
    enlarged = np.repeat(np.repeat(frames[3], 2, 0), 2, 1)
    stamped_images = [(frames[0], 50), (frames[1], 50), (frames[2], 0), (frames[3], 0), (enlarged, 1)]
    messages = [encode_image(image, stamp_ns=stamp_s * 10**9) for image, stamp_s in stamped_images]
    assert np.diff([int(row["segment"]) for row in harness.play_messages(messages, camera)]).tolist() == [0, 0, 0, 0]


def test_calibration_with_wrong_aspect_ratio_is_reported_and_not_published(harness, outputs, frames):
    start_ns = START_NS + HOUR_NS
    harness.publish_calibration(Camera(640, 360, 460.0, 460.0, 320.0, 180.0))
    decisions = harness.play_messages(encode_sequence(frames[:12], start_ns=start_ns))
    assert harness.wait_for_status("aspect ratio")["calibration"] == "guess"
    harness.wait_until(
        lambda: len(filter_by_stamp(outputs.keyframes, start_ns)) == len(get_accepted_indices(decisions)) > 0
    )
    assert not filter_by_stamp(outputs.camera_infos, start_ns)


def test_camera_file_overrides_camera_info(harness, outputs, frames, camera, tmp_path):
    calibration_path = tmp_path / "camera.yaml"
    calibration_path.write_text(
        "image_width: 640\nimage_height: 480\ndistortion_model: plumb_bob\n"
        "camera_matrix: {rows: 3, cols: 3, data: [500, 0, 319.5, 0, 500, 239.5, 0, 0, 1]}\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [0.01, 0, 0, 0, 0]}\n"
    )
    assert harness.set_parameter("camera_file", str(calibration_path)).successful
    start_ns = START_NS + 2 * HOUR_NS
    harness.play_messages(encode_sequence(frames[:1], start_ns=start_ns), camera)
    assert harness.set_parameter("camera_file", "").successful
    info = harness.wait_until(lambda: filter_by_stamp(outputs.camera_infos, start_ns))[0]
    assert parse_camera_info(info) == Camera(320, 240, 250.0, 250.0, 159.5, 119.5, (0.01, 0, 0, 0, 0))


def test_node_survives_malformed_messages_with_bounded_log(harness, frames, camera, expected):
    rng = np.random.default_rng(0)
    initial_line_count = harness.log.count("\n")
    for valid_message in encode_sequence([frames[0]] * 150):
        harness.play_messages([make_malformed_image(rng, frames[0], valid_message.header)], camera)
        harness.play_messages([valid_message], make_malformed_camera_info(rng, camera, valid_message.header))
    assert "internal error" not in harness.log
    assert harness.log.count("\n") - initial_line_count <= 12
    harness.call_service("reset")
    harness.publish_calibration(camera)
    assert get_accepted_indices(
        harness.play_messages(encode_sequence(frames, start_ns=START_NS + HOUR_NS))
    ) == get_accepted_indices(expected)
