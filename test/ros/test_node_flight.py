"""A real drone sequence, published to the node's process over DDS."""

import csv

import pytest

from critcam_ros.cli.main import main
from critcam_ros.gate.decision import DECISION_COLUMNS, Action

from support.node_harness import encode_image


def test_node_with_queue_all_equals_replay_in_every_column_on_euroc(shared, harness, tmp_path):
    pytest.importorskip("av", reason="replay needs the extra `tools`")
    from critcam_ros.io.sources import open_source

    video_path = shared / "data" / "euroc_mh05_takeoff" / "video.mp4"
    calibration_path = video_path.with_name("camera.yaml")
    assert main(["replay", str(video_path), "--camera", str(calibration_path), "--out", str(tmp_path / "run")]) == 0
    with (tmp_path / "run" / "decisions.csv").open() as file:
        expected = list(csv.DictReader(file))

    harness.start_node(queue="all", camera_file=calibration_path).connect_camera(info_topic=None)
    decisions = harness.play_messages(
        encode_image(frame.pixels, stamp_ns=frame.stamp_ns) for frame in open_source([video_path])
    )
    assert [{column: row[column] for column in DECISION_COLUMNS} for row in decisions] == expected
    assert sum(row["action"] == Action.KEYFRAME for row in decisions) > 10
