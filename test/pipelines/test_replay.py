import pytest

from critcam_ros import Camera
from critcam_ros.cli.main import main
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import open_source
from critcam_ros.simulation.sequences import render_sequence

from support.recordings import START_NS, STEP_NS, MessageFactory, make_sequence_records, write_bag

CAMERA = Camera(320, 240, 230.0, 230.0, 159.5, 119.5, (-0.02, 0, 0, 0, 0))


def test_replay_tags_selected_frames_with_gps_and_writes_thinned_bag(tmp_path, capsys):
    images = render_sequence("sideways", 3, frames=30, camera=CAMERA, speed=0.016, texture="leaves").frames()
    stamps = [START_NS + index * STEP_NS for index in range(30)]
    fixes = [
        ("/fix", stamp, MessageFactory().fix(stamp, 47 + index / 1000, 8.0, 500.0))
        for index, stamp in enumerate(stamps)
    ]
    records = sorted([*make_sequence_records("mcap", images, CAMERA), *fixes], key=lambda record: record[1])
    bag = write_bag(tmp_path / "bag", "mcap", records)
    output_directory = tmp_path / "out"
    argv = ["replay", str(bag), "--out", str(output_directory)]

    assert main([*argv, "--carry", "/typo"]) == 1
    assert "/typo" in capsys.readouterr().err
    assert main([*argv, "--carry", "/fix", "--count", "4", "--start", "0.25"]) == 0
    saved_frames = RunDirectory(output_directory).read_saved_frames()
    assert [frame.fix.latitude for frame in saved_frames] == pytest.approx(
        [47.005 + frame.frame / 1000 for frame in saved_frames]
    )
    assert [(frame.stamp_ns, frame.camera) for frame in open_source(output_directory / "thinned")] == [
        (frame.stamp_ns, CAMERA) for frame in saved_frames
    ]
    assert len(saved_frames) == 4
    assert "/fix" in Bag(output_directory / "thinned").topics
