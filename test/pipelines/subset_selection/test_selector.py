from functools import cache

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Gate
from critcam_ros.config.parameter_files import load_config
from critcam_ros.evaluation.pose_error import compute_pose_error
from critcam_ros.export.connectivity import restrict_trajectory
from critcam_ros.pipelines.subset_selection.selector import SubsetSelector, enable_graph
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence

CAMERA = Camera(256, 192, 190, 190, 127.5, 95.5)


@cache
def make_sequence(motion="sideways"):
    sequence = render_sequence(motion, 2, frames=40, camera=CAMERA, speed=0.012, texture="leaves", relief=0.3)
    return augmentations.cache_frames(sequence)


def select_subset(images, count, preset="sfm"):
    """Return the subset, the gate's own decisions and its graph."""
    gate = Gate(CAMERA, enable_graph(load_config(preset)))
    gate.graph.keep_all()
    selector = SubsetSelector(count)
    decisions = []
    for frame, image in enumerate(images):
        decisions.append(gate.process(image, frame / 30))
        selector.add_result(gate.last_result, CAMERA)
    return selector.select_frames(gate.graph), decisions, gate.graph


def add_noise(images):
    rng = np.random.default_rng(0)
    return [np.clip(image + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8) for image in images]


@pytest.mark.parametrize("preset", ["sfm", "slam"])
def test_selector_reaches_count_beyond_keyframes_with_accurate_poses(preset):
    sequence = make_sequence()
    subset, decisions, graph = select_subset(sequence.frames(), 20, preset)
    frames = list(subset.decisions)
    assert sum(decision.accepted for decision in decisions) < len(frames) == 20
    assert np.diff([0, *frames, 39]).max() <= 4
    updated_decisions = [subset.update_decision(decision) for decision in decisions]
    assert [decision.frame for decision in updated_decisions if decision.accepted] == frames
    assert all(decision.verdict == "good" for decision in updated_decisions if decision.action == "keyframe")
    trajectory = restrict_trajectory(graph.trajectory(), subset.cameras)
    assert [pose.frame for pose in trajectory.components[0]] == frames
    assert {frame for edge in trajectory.links for frame in edge.ends} == set(frames)
    error = compute_pose_error(trajectory.poses, sequence.truth)
    assert error.rotation_deg < 0.3
    assert error.relative_position_error < 0.02


def test_selector_gives_one_frame_for_static_camera():
    subset, _, _ = select_subset(add_noise([next(make_sequence().frames())] * 30), 10)
    assert list(subset.decisions) == [0]


def test_selector_gives_at_most_one_frame_of_hover_between_keyframes():
    images = list(make_sequence().frames())
    subset, _, _ = select_subset(add_noise(images[:13] + [images[13]] * 30 + images[14:]), 60)
    assert sum(13 <= frame < 43 for frame in subset.decisions) <= 1
    assert len(subset.decisions) >= 25


def test_selector_prefers_sharp_frames():
    images = [
        cv2.GaussianBlur(image, (0, 0), 0.8) if frame % 3 else image
        for frame, image in enumerate(make_sequence().frames())
    ]
    subset, _, _ = select_subset(images, 8)
    assert [frame % 3 for frame in subset.decisions] == [0] * 8
