from functools import partial

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.ground_truth.association import GroundTruthOptions
from critcam_ros.ground_truth.labelled_directory import open_sequence, open_sequences
from critcam_ros.ground_truth.recording_loader import RecordingLoader
from critcam_ros.io.sources import open_source
from critcam_ros.simulation.sequences import render_sequence

from support.labelled_directories import save_labelled_directory


@pytest.fixture
def directory(tmp_path):
    sequence = render_sequence("sideways", frames=4, camera=Camera.from_fov(96, 64, 70))
    return save_labelled_directory(sequence, tmp_path / "one")


def open_with_options(directory):
    options = GroundTruthOptions(
        truth="{folder}/groundtruth.txt", times="{folder}/times.txt", depth="{folder}/scene_depth.txt"
    )
    loader = RecordingLoader(partial(open_source, calibration=directory / "camera.yaml"), options)
    return loader.open_recording(directory / "images").sequence


def test_loader_with_options_matches_labelled_directory(directory):
    expected = open_sequence(directory)
    sequence = open_with_options(directory)
    assert sequence.stamps_ns == expected.stamps_ns
    assert sequence.camera == expected.camera
    for name in ("centres", "orientations", "depths"):
        assert np.array_equal(getattr(sequence.truth, name), getattr(expected.truth, name))


def test_loader_rejects_stamp_file_of_wrong_length(directory):
    (directory / "images/3.png").unlink()
    with pytest.raises(InputError, match=r"times\.txt has 4 stamps; expected 3"):
        open_with_options(directory)


def test_open_sequence_needs_no_poses_only_if_all_pairs_are_critical(directory):
    (directory / "groundtruth.txt").unlink()
    (directory / "pairs.csv").write_text("first,second,label\n0,1,critical\n")
    assert open_sequence(directory).is_panorama
    (directory / "pairs.csv").write_text("first,second,label\n0,1,critical\n0,3,good\n")
    with pytest.raises(InputError, match=r"groundtruth\.txt: No such file"):
        open_sequence(directory)


def test_open_sequence_rejects_pair_beyond_last_frame(directory):
    (directory / "pairs.csv").write_text("first,second,label\n0,4,good\n")
    with pytest.raises(InputError, match=r"pairs\.csv: names frame 4, but times\.txt has 4 stamps"):
        open_sequence(directory)


def test_open_sequence_restores_8_bit_frames_from_12_bit_images(directory):
    expected = next(open_sequence(directory).frames())
    cv2.imwrite(str(directory / "images/0.png"), expected.astype(np.uint16) << 4)
    assert np.array_equal(next(open_sequence(directory).frames()), expected)


@pytest.mark.parametrize(("patterns", "expected_scene"), [("[x, 'o*']", "field"), ("two", "one")])
def test_open_sequences_assigns_scene_by_name_pattern(directory, tmp_path, patterns, expected_scene):
    (tmp_path / "scenes.yaml").write_text(f"field: {patterns}")
    assert [sequence.scene for sequence in open_sequences([tmp_path], tmp_path / "scenes.yaml")] == [expected_scene]
