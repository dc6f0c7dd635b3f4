import subprocess
import sys
import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from critcam_ros import Camera, Gate, GateConfig
from critcam_ros.config.parameter_files import load_config
from critcam_ros.evaluation.pose_error import compute_pose_error
from critcam_ros.export.tum import format_tum
from critcam_ros.gate.lens_estimation import LensEstimator
from critcam_ros.ground_truth.labelled_directory import open_sequence
from critcam_ros.pose_graph.view_graph import ViewGraph
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence

from support.gate_streams import get_accepted_frames, process_images

CAMERA = Camera(256, 192, 190, 190, 127.5, 95.5)
WRONG_FOV_DEG = 100  # CAMERA has 68 degrees


@cache
def make_sequence(motion="nadir", frame_count=40, **options):
    options = {"speed": 0.02, "texture": "leaves", "relief": 0.3} | options
    return augmentations.cache_frames(render_sequence(motion, 2, frames=frame_count, camera=CAMERA, **options))


def build_graph(images, config, keep_all=True, camera=CAMERA):
    """Return the graph of a gate that has processed `images`, and its decisions."""
    gate = Gate(camera, config)
    if gate.graph and keep_all:
        gate.graph.keep_all()
    decisions = process_images(gate, images)
    gate.close()
    return gate.graph, decisions


def get_redundant_frames(decisions):
    return [decision.frame for decision in decisions if decision.reason == "redundant"]


@pytest.mark.parametrize("motion", ["nadir", "orbit", "turn"])
def test_trajectory_matches_rendered_ground_truth(motion):
    sequence = make_sequence(motion, yaw_deg=2.5)
    graph, decisions = build_graph(sequence.frames(), load_config("sfm"))
    trajectory = graph.trajectory()
    reference_frames = [decision.frame for decision in decisions if decision.becomes_reference]
    assert [pose.frame for pose in trajectory.current_component] == reference_frames
    assert len(trajectory.links) > 1.5 * len(trajectory.poses)
    error = compute_pose_error(trajectory.poses, sequence.truth)
    assert error.rotation_deg < 0.5
    assert error.relative_position_error < 0.02
    rows = np.loadtxt(format_tum(trajectory.poses).splitlines())
    assert rows[:, 0] == pytest.approx([pose.frame / 30 for pose in trajectory.poses])
    assert np.linalg.norm(rows[:, 4:], axis=1) == pytest.approx(1, abs=1e-5)


def test_trajectory_of_pure_rotation_has_no_translation():
    sequence = make_sequence("yaw", yaw_deg=2.5)
    graph, _ = build_graph(sequence.frames(), load_config("sfm"))
    trajectory = graph.trajectory()
    assert len(trajectory.current_component) >= 4
    assert compute_pose_error(trajectory.poses, sequence.truth).rotation_deg < 0.3
    assert max(np.linalg.norm(pose.centre) for pose in trajectory.poses) < 0.02
    assert trajectory.initial_pair() is None


def test_graph_rejects_revisits_of_oscillating_camera():
    outbound_images = list(make_sequence().frames())[:25]
    images = outbound_images + outbound_images[::-1] + outbound_images
    _, decisions_without_graph = build_graph(images, load_config("sfm", None, {"graph": "off"}))
    _, decisions = build_graph(images, load_config("sfm"), keep_all=False)
    accepted_frames = get_accepted_frames(decisions)
    assert 2 * len(accepted_frames) <= len(get_accepted_frames(decisions_without_graph))
    redundant_frames = get_redundant_frames(decisions[:-1])
    assert len(redundant_frames) >= 4
    for frame in redundant_frames:
        assert decisions[frame + 1].reference in set(accepted_frames) - {decisions[frame].reference}


def test_graph_keeps_consecutive_accepted_frames_connected_in_returning_pan():
    outbound_images = list(make_sequence("yaw", yaw_deg=2.5).frames())
    _, decisions = build_graph(outbound_images + outbound_images[::-1], load_config("sfm"), keep_all=False)
    headings_deg = [2.5 * min(frame, 79 - frame) for frame in (*get_accepted_frames(decisions), 79)]
    assert np.abs(np.diff(headings_deg)).max() < 30  # of a field of view of 68 degrees


def test_graph_does_not_mistake_repeated_structure_for_revisit():
    strip = np.tile(next(make_sequence(relief=0).frames())[:, :192], 5)
    sequence = augmentations.map_frames(
        make_sequence(frame_count=80), lambda _, frame: strip[:, 8 * frame : 8 * frame + 256]
    )
    graph, decisions = build_graph(augmentations.add_noise(sequence, 3).frames(), load_config("sfm"))
    assert not get_redundant_frames(decisions)
    distances = [abs(pose.centre[1]) for pose in graph.trajectory().current_component]
    assert distances == sorted(distances)
    assert distances[-1] > 2.5


def test_graph_joins_segments_and_keeps_their_numbers():
    images = list(make_sequence(frame_count=60, speed=0.04).frames())
    gate = Gate(CAMERA, GateConfig(graph="observe", min_baseline=0.1))
    gate.graph.keep_all()
    # The view jumps to the far end of the path, and the camera returns over the first segment.
    decisions = process_images(gate, images[:12]) + process_images(gate, images[:5:-1])
    trajectory = gate.graph.trajectory()
    gate.close()
    assert len(trajectory.components) == 1
    assert {pose.segment for pose in trajectory.poses} == {0, 1}
    assert all(pose.segment == decisions[pose.frame].segment for pose in trajectory.poses)


def test_observing_graph_changes_no_decision():
    images = list(make_sequence("turn", yaw_deg=2.5).frames())
    _, decisions = build_graph(images, GateConfig(graph="observe"), keep_all=False)
    assert decisions == process_images(Gate(CAMERA), images)


@pytest.mark.parametrize("mode", ["decide", "observe"])
def test_blocked_reader_of_live_graph_does_not_block_gate(mode, monkeypatch):
    blocked_event = threading.Event()
    unblock_event = threading.Event()
    inserted_frames = []

    def add_after_event(_graph, vertex, *_arguments):
        blocked_event.set()
        unblock_event.wait(30)
        inserted_frames.append(vertex.frame)

    monkeypatch.setattr(ViewGraph, "add_keyframe", add_after_event)
    gate = Gate(CAMERA, GateConfig(graph=mode))
    images = list(make_sequence().frames())
    process_images(gate, images[:5])
    assert not blocked_event.is_set()
    reader = threading.Thread(target=gate.graph.regions)
    reader.start()
    assert blocked_event.wait(30)
    assert len(get_accepted_frames(process_images(gate, images[5:], start_frame=5))) > 8
    assert not inserted_frames
    unblock_event.set()
    reader.join()


def test_reading_live_graph_changes_no_decision():
    outbound_images = list(make_sequence().frames())[:25]
    images = outbound_images + outbound_images[::-1]
    gate = Gate(CAMERA, load_config("sfm"))
    decisions = []
    for frame, image in enumerate(images):
        decisions += process_images(gate, [image], start_frame=frame)
        gate.graph.regions()
    assert get_redundant_frames(decisions)
    for keep_all in (False, True):
        assert build_graph(images, load_config("sfm"), keep_all)[1] == decisions


def test_deciding_live_graph_loads_no_scipy():
    script = (
        "import sys, numpy as np; from critcam_ros import Gate, GateConfig;"
        "gate = Gate(config=GateConfig(graph='decide'));"
        "assert gate.process(np.random.default_rng(0).integers(255, size=(60, 80), dtype='u1').repeat(4, 0)"
        ".repeat(4, 1), 0).accepted; assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_offline_graph_passes_edges_and_evicted_views_to_weighting():
    images = list(make_sequence().frames())
    graph, _ = build_graph(images, GateConfig(graph="observe", min_baseline=0.1, buffer_size=2))
    weighted_pairs = []

    def compute_weights(measurements, views):
        for edge, _ in measurements:
            weighted_pairs.append(edge.ends)
            assert all(np.array_equal(views[frame].image, images[frame]) for frame in edge.ends)
        return np.arange(len(measurements)) % 2

    trajectory = graph.trajectory(compute_weights)
    assert weighted_pairs == [edge.ends for edge in trajectory.links]
    assert len(trajectory.components) == 1
    residuals_deg = np.array([edge.residual_deg for edge in trajectory.links])
    assert residuals_deg[1::2].mean() < residuals_deg[::2].mean() / 3


def test_live_graph_is_bounded_by_buffer_size():
    graph, decisions = build_graph(make_sequence().frames(), GateConfig(graph="decide", buffer_size=4), keep_all=False)
    trajectory = graph.trajectory()
    frames = {pose.frame for pose in trajectory.current_component}
    assert len(frames) == len(trajectory.poses) == 4 < len(get_accepted_frames(decisions))
    assert {frame for edge in trajectory.links for frame in edge.ends} == frames
    assert graph.regions(0) is None
    assert graph.regions().fixed.shape == (192, 256)


def test_graph_starts_segment_at_resolution_change():
    images = list(make_sequence().frames())
    portrait_images = [image[:144].T.copy() for image in images[12:24]]
    graph, _ = build_graph(images[:12] + portrait_images, load_config("sfm"), camera=None)
    assert {pose.segment for pose in graph.trajectory().poses} == {0, 1}
    assert graph.regions().fixed.shape == (256, 144)


def test_revisit_after_late_calibration_gives_no_duplicate_keyframe():
    images = list(make_sequence().frames())[:25]
    gate = Gate(config=replace(load_config("sfm"), fov_deg=WRONG_FOV_DEG))
    process_images(gate, images)
    gate.set_camera(CAMERA)
    decisions = process_images(gate, images[::-1] + images, start_frame=25)
    assert get_accepted_frames(decisions) == []
    assert len(get_redundant_frames(decisions)) >= 4


@pytest.mark.parametrize("frame_count", [pytest.param(26, id="no_later_keyframe"), 40])
@pytest.mark.parametrize("mode", ["decide", "observe"])
def test_late_calibration_corrects_earlier_poses(mode, frame_count, monkeypatch):
    monkeypatch.setattr(LensEstimator, "get_camera", lambda *_: None)  # the estimate would correct the poses first
    sequence = make_sequence("turn", yaw_deg=2.5)
    images = list(sequence.frames())
    gate = Gate(config=replace(load_config("sfm"), fov_deg=WRONG_FOV_DEG, graph=mode))
    gate.graph.keep_all()
    process_images(gate, images[:25])
    assert compute_pose_error(gate.graph.trajectory().poses, sequence.truth).relative_position_error > 0.04
    gate.set_camera(CAMERA)
    process_images(gate, images[25:frame_count], start_frame=25)
    error = compute_pose_error(gate.graph.trajectory().poses, sequence.truth)
    gate.close()
    assert error.rotation_deg < 0.5
    assert error.relative_position_error < 0.02


@pytest.mark.parametrize("mode", ["decide", "observe"])
def test_reconfigure_changes_classifier_of_graph(mode):
    def get_edge_probabilities(initial_model, model):
        config = GateConfig(graph=mode, min_baseline=0.1, model=initial_model)
        gate = Gate(CAMERA, config)
        gate.graph.keep_all()
        gate.reconfigure(replace(config, model=model))
        process_images(gate, list(make_sequence().frames())[:20])
        gate.close()
        # The gate classifies each keyframe against its reference, and the graph classifies all other pairs.
        tracked_pairs = {(keyframe.decision.reference, keyframe.frame) for keyframe in gate.keyframes}
        return [edge.probability for edge in gate.graph.trajectory().links if edge.ends not in tracked_pairs]

    expected = get_edge_probabilities("paper", "paper")
    assert expected != get_edge_probabilities("default", "default")
    assert get_edge_probabilities("default", "paper") == expected


def test_keep_all_persists_through_reset():
    gate = Gate(CAMERA, GateConfig(graph="decide", buffer_size=4))
    gate.graph.keep_all()
    gate.reset()
    accepted_frames = get_accepted_frames(process_images(gate, make_sequence().frames()))
    assert len(accepted_frames) > 4
    assert [pose.frame for pose in gate.graph.trajectory().poses] == accepted_frames


@pytest.mark.parametrize("name", ["strecha_entry_p10", "strecha_castle_p19"])
def test_trajectory_is_accurate_on_facades_with_repeated_windows(shared, name):
    sequence = open_sequence(shared / "data" / name)
    gate = Gate(sequence.camera, load_config("sfm"))
    gate.graph.keep_all()
    for frame, image in enumerate(sequence.frames()):
        gate.process(image, frame)
    (poses,) = gate.graph.trajectory().components
    error = compute_pose_error(poses, sequence.truth)
    assert error.rotation_deg < 1
    assert error.relative_position_error < 0.02
