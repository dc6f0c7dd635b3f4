"""The gate with odometry, gyro and GPS, on rendered flights."""

import math
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros import Camera, Gate, GateConfig, InputError
from critcam_ros.classification.classifier import Classifier
from critcam_ros.evaluation.metrics import count_stream_errors
from critcam_ros.sensors.samples import GpsSample, GyroSample, MountingSample, OrientationSample, PoseSample
from critcam_ros.simulation.augmentations import cache_frames, map_cameras, map_frames, remove_calibration
from critcam_ros.simulation.sequences import render_sequence

from support.gate_streams import get_accepted_frames, select_keyframes
from support.sensor_streams import (
    METRES_PER_DEGREE,
    MOUNTING,
    SensorSimulator,
    add_jumps,
    delay_stamps,
    freeze_odometry,
    render_ambiguous_flight,
    run_gate_with_samples,
)

CAMERA = replace(Camera.from_fov(320, 240, 70), source="calibration")


@cache
def get_ambiguous_flight(name):
    return cache_frames(render_ambiguous_flight(name, frames=60))


@pytest.fixture(scope="module")
def flight():
    return cache_frames(render_sequence("sideways", 1, frames=60, camera=CAMERA, speed=0.008, texture="leaves"))


@pytest.fixture(scope="module")
def visual_decisions(flight):
    return run_gate_with_samples(flight, [])


def get_states(decisions):
    return {status.state for decision in decisions for status in decision.sensors}


def test_decision_has_no_prior_fields_without_samples(visual_decisions):
    assert {(d.pose, d.sensors, d.baseline_m, d.scene_depth_m) for d in visual_decisions} == {(None, (), None, None)}


@pytest.mark.parametrize("sigma_m", [0.0, 0.02])
@pytest.mark.parametrize("name", ["pan", "zoom", "lorry"])
def test_gate_gives_no_keyframe_with_odometry_at_rest(name, sigma_m):
    sequence = get_ambiguous_flight(name)
    decisions = run_gate_with_samples(sequence, SensorSimulator(sequence).make_odometry(30, sigma_m, 10 * sigma_m))
    assert not select_keyframes(decisions)


@pytest.mark.parametrize("is_calibrated", [True, False])
@pytest.mark.parametrize("name", ["flight", "descent"])
def test_odometry_confirms_translation_over_plane(name, is_calibrated):
    sequence = get_ambiguous_flight(name)
    sequence = sequence if is_calibrated else remove_calibration(sequence)
    counts = count_stream_errors(sequence, run_gate_with_samples(sequence, SensorSimulator(sequence).make_odometry()))
    assert counts["keyframes"] >= 2
    assert counts["false_keyframes"] == counts["breaks"] == 0


@pytest.mark.parametrize(("name", "has_keyframes"), [("flight", True), ("pan", False)])
def test_gyro_separates_pan_from_flight_over_plane(name, has_keyframes):
    sequence = get_ambiguous_flight(name)
    decisions = run_gate_with_samples(sequence, SensorSimulator(sequence).make_gyro())
    assert bool(select_keyframes(decisions)) == has_keyframes


@pytest.mark.parametrize("fov_deg", [15, 70])
def test_constant_gimbal_angles_add_no_keyframe_on_lorry(fov_deg):
    camera = replace(Camera.from_fov(320, 240, fov_deg), source="calibration")
    sequence = map_cameras(get_ambiguous_flight("lorry"), lambda _: camera)
    angles = [OrientationSample.from_gimbal_angles(stamp_ns, 10, -20, 0) for stamp_ns in sequence.stamps_ns]
    visual_keyframes = select_keyframes(run_gate_with_samples(sequence, []))
    assert len(select_keyframes(run_gate_with_samples(sequence, angles))) <= len(visual_keyframes)


def test_gyro_confirms_flight_after_tracking_loss_and_hover():
    flight = get_ambiguous_flight("flight")
    images = list(flight.frames())
    images = [next(get_ambiguous_flight("lorry").frames()), *[images[0]] * 75, *images]
    stamps_ns = [round(index * 1e9 / 30) for index in range(len(images))]
    sequence = replace(flight, frames=images.__iter__, stamps_ns=stamps_ns)
    decisions = run_gate_with_samples(sequence, [GyroSample(stamp_ns, (0, 0, 0)) for stamp_ns in stamps_ns])
    assert decisions[-1].segment == 1
    assert len(select_keyframes(decisions)) >= 2


@pytest.mark.parametrize("stop_s", [-0.5, -0.1, 0.0])
def test_sudden_stop_between_gps_fixes_gives_no_keyframe_on_pan(stop_s):
    sequence = remove_calibration(get_ambiguous_flight("pan"))
    sequence = replace(sequence, stamps_ns=[stamp_ns + 10 * 10**9 for stamp_ns in sequence.stamps_ns])
    fixes = [
        GpsSample(round(time_s * 1e9), 47 + 25 * min(time_s - 10, stop_s) / METRES_PER_DEGREE, 8, 50)
        for time_s in np.arange(0.3, 13)
    ]
    assert not select_keyframes(run_gate_with_samples(sequence, fixes))


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_confirmed_keyframe_needs_classifier_probability(is_calibrated, monkeypatch):
    sequence = get_ambiguous_flight("flight")
    sequence = sequence if is_calibrated else remove_calibration(sequence)
    odometry = SensorSimulator(sequence).make_odometry()
    keyframes = select_keyframes(run_gate_with_samples(sequence, odometry))
    assert min(keyframe.probability for keyframe in keyframes) >= GateConfig().min_probability
    monkeypatch.setattr(Classifier, "predict_probability", lambda *_: 0.5)
    assert not select_keyframes(run_gate_with_samples(sequence, odometry))


def test_gps_confirms_fast_flight_over_plane():
    sequence = get_ambiguous_flight("flight")
    truth = replace(sequence.truth, centres=15 * sequence.truth.centres, depths=15 * sequence.truth.depths)
    sequence = replace(sequence, truth=truth)
    keyframes = select_keyframes(run_gate_with_samples(sequence, SensorSimulator(sequence).make_gps(10, 0.05, 0.1)))
    assert len(keyframes) >= 3
    assert keyframes[-1].scene_depth_m == pytest.approx(truth.depths[-1], rel=0.2)


@pytest.mark.parametrize(("sigma_m", "random_walk_m"), [(5.0, 0.0), (0.0, 3.0)])
@pytest.mark.parametrize("name", ["pan", "zoom"])
def test_gps_error_gives_no_keyframe_with_unknown_lens(name, sigma_m, random_walk_m):
    sequence = remove_calibration(get_ambiguous_flight(name))
    decisions = run_gate_with_samples(sequence, SensorSimulator(sequence).make_gps(10, sigma_m, random_walk_m))
    assert not select_keyframes(decisions)


def test_stuck_gps_changes_no_action(flight, visual_decisions):
    decisions = run_gate_with_samples(flight, freeze_odometry(SensorSimulator(flight).make_gps()))
    assert [decision.action for decision in decisions] == [decision.action for decision in visual_decisions]


@pytest.mark.parametrize(
    ("corrupt", "expected_state"),
    [
        (freeze_odometry, "frozen"),
        (lambda samples: add_jumps(samples, 10), "jumping"),
        (lambda samples: delay_stamps(samples, -10), "stale"),
    ],
)
def test_faulty_odometry_is_reported_and_costs_no_frame(flight, visual_decisions, corrupt, expected_state):
    decisions = run_gate_with_samples(flight, corrupt(SensorSimulator(flight).make_odometry()))
    assert get_accepted_frames(decisions) == get_accepted_frames(visual_decisions)
    assert decisions[-1].sensors[0].state == expected_state


def test_contradicted_keyframe_is_bridge_and_reference(flight):
    decisions = run_gate_with_samples(flight, freeze_odometry(SensorSimulator(flight).make_odometry()))
    first, second = [decision for decision in decisions if decision.reason == "contradicted"][:2]
    assert (first.action, first.verdict, first.rejected_by) == ("bridge", "unknown", "position")
    assert second.reference == first.frame


def test_metric_baseline_and_depth_match_truth(flight):
    decisions = run_gate_with_samples(flight, SensorSimulator(flight, 0).make_odometry(sigma_m=0.002))
    assert get_states(decisions) == {"ok"}
    for keyframe in select_keyframes(decisions):
        expected_m = flight.truth.compute_baseline(keyframe.reference, keyframe.frame)
        assert keyframe.baseline_m == pytest.approx(expected_m, abs=0.02)
        assert keyframe.scene_depth_m == pytest.approx(flight.truth.depths[keyframe.frame], rel=0.3)


def test_later_samples_change_no_decision(flight):
    simulator = SensorSimulator(flight)
    samples = simulator.make_odometry() + simulator.make_gyro() + simulator.make_gps()
    assert run_gate_with_samples(flight, samples) == run_gate_with_samples(flight, samples, lookahead_ns=10**10)


def get_spacings_m(flight, config):
    odometry = SensorSimulator(flight, 0).make_odometry(sigma_m=0.002)
    decisions = [decision for decision in run_gate_with_samples(flight, odometry, config) if decision.accepted]
    centres = flight.truth.centres[[decision.frame for decision in decisions]]
    return np.linalg.norm(np.diff(centres, axis=0), axis=1), decisions


def test_min_distance_postpones_keyframes(flight):
    spacings_m, decisions = get_spacings_m(flight, GateConfig(min_distance=0.9))
    spacings_m = spacings_m[[decision.reason != "overlap" for decision in decisions[1:]]]
    assert len(spacings_m) >= 3
    assert spacings_m.min() > 0.88


def test_min_distance_yields_to_overlap(flight):
    _, decisions = get_spacings_m(flight, GateConfig(min_distance=100, min_overlap=0.85))
    assert {decision.reason for decision in decisions[1:]} == {"overlap"}


def test_max_distance_adds_bridges_and_keeps_keyframes(flight):
    spacings_m, decisions = get_spacings_m(flight, GateConfig(max_distance=0.2))
    assert spacings_m[1:].max() < 0.22
    assert {decision.reason for decision in decisions[1:]} == {"interval", "baseline"}


def test_odometry_drift_during_hover_does_not_hide_zoom():
    def zoom(image, index):
        transform = cv2.getRotationMatrix2D((CAMERA.cx, CAMERA.cy), 0, math.exp(0.01 * max(index - 100, 0)))
        return cv2.warpAffine(image, transform, image.shape[::-1], flags=cv2.INTER_CUBIC)

    hover = render_sequence(
        "hover", 2, frames=115, rate=10, camera=CAMERA, shake_deg=0.1, pitch_deg=90, relief=0, texture="leaves"
    )
    sequence = map_frames(hover, zoom)
    odometry = [PoseSample(stamp_ns, (0.03 * stamp_ns / 1e9, 0, 0), (0, 0, 0, 1)) for stamp_ns in hover.stamps_ns]
    decisions = run_gate_with_samples(sequence, odometry)
    assert {decision.reason for decision in decisions if decision.accepted} == {"first", "contradicted"}


def test_mounting_and_time_offset_are_estimated_from_gyro():
    shaky_hover = render_sequence("hover", 2, frames=150, camera=CAMERA, shake_deg=2.0, pitch_deg=30, texture="leaves")
    (status,) = run_gate_with_samples(shaky_hover, SensorSimulator(shaky_hover).make_gyro())[-1].sensors
    assert math.degrees((Rotation.from_quat(status.mounting) * MOUNTING.inv()).magnitude()) < 2
    assert status.time_offset_s == pytest.approx(0.03, abs=0.004)


def test_gyro_gives_focal_length_of_panning_telephoto_lens():
    sequence = remove_calibration(render_ambiguous_flight("pan", frames=150))
    gate = Gate()
    run_gate_with_samples(sequence, SensorSimulator(sequence).make_gyro(), gate=gate)
    assert gate.camera.focal == pytest.approx(sequence.truth.camera.focal, rel=0.2)


@pytest.mark.parametrize("mounting_source", ["none", "parameter", "tf"])
def test_pose_is_interpolated_and_is_cameras_with_stated_mounting(flight, mounting_source):
    gate = Gate(CAMERA, GateConfig(mounting="1 0 0 forward" if mounting_source == "parameter" else ""))
    if mounting_source == "tf":
        gate.add_sample(MountingSample("base_link", (1, 0, 0), (-0.5, 0.5, -0.5, 0.5)))
    for stamp_s, yaw_deg in ((0, 0), (1, 120)):
        orientation = tuple(Rotation.from_euler("z", yaw_deg, degrees=True).as_quat())
        gate.add_sample(PoseSample(stamp_s * 10**9, (4.0 * stamp_s, 0, 0), orientation, "map"))
    pose = gate.process(next(flight.frames()), 0.75).pose
    is_optical = mounting_source != "none"
    assert (pose.frame_id, pose.is_optical_frame) == ("map", is_optical)
    assert pose.position == pytest.approx((3, 1 if is_optical else 0, 0))
    forward = Rotation.from_quat(pose.orientation).apply((0, 0, 1) if is_optical else (1, 0, 0))
    assert forward == pytest.approx((0, 1, 0))


def test_get_pose_uses_sample_added_after_frame(flight):
    gate = Gate(CAMERA)
    gate.add_sample(PoseSample(0, (0, 0, 0), (0, 0, 0, 1)))
    assert gate.process(next(flight.frames()), 0.5).pose is None
    gate.add_sample(PoseSample(10**9, (2, 0, 0), (0, 0, 0, 1)))
    assert gate.get_pose(5 * 10**8).position == pytest.approx((1, 0, 0))


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [({"mounting": "sideways"}, "mounting 'sideways': expected"), ({"min_distance": 2, "max_distance": 1}, "at least")],
)
def test_config_rejects_invalid_prior_parameter(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        GateConfig(**values)


def test_add_sample_rejects_other_type():
    with pytest.raises(InputError, match="sample is a tuple"):
        Gate().add_sample((0, 1))
