"""The gate on rendered video with an unknown lens, dynamic content, sky and editing effects."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Gate, GateConfig
from critcam_ros.config.parameter_files import load_config
from critcam_ros.evaluation.metrics import count_stream_errors, run_gate
from critcam_ros.io.sources import open_source
from critcam_ros.simulation import augmentations, dynamic_content, video_effects
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.simulation.textures import make_texture

from support.gate_streams import get_accepted_frames, process_images, select_keyframes

SEED = 30_000  # not a training seed
EFFECTS = {
    "crowd": lambda sequence: dynamic_content.add_moving_objects(sequence, 5, 0.3, 0.004),
    "traffic": lambda sequence: dynamic_content.add_moving_objects(sequence, 4, 0.3, 0.008, is_traffic=True),
    "waves": lambda sequence: dynamic_content.add_waves(sequence, 0.35, 0.006),
    "clouds": lambda sequence: dynamic_content.add_clouds(sequence, 0.5, 2e-4),
    "zoom": lambda sequence: video_effects.add_zoom(sequence, 0.008),
    "stabilisation": lambda sequence: video_effects.add_stabilisation(sequence, 0.04),
    "blended_frames": lambda sequence: video_effects.blend_frames(sequence, 0.4),
    "pillarbox": lambda sequence: video_effects.add_black_border(sequence, 0.55, is_circular=False),
    "rim": lambda sequence: video_effects.add_black_border(sequence, 0.9, is_circular=True),
}


def render_uncalibrated(motion, fov_deg=65, frame_count=40, **options):
    camera = Camera.from_fov(320, 240, fov_deg)
    sequence = render_sequence(motion, SEED, frames=frame_count, camera=camera, texture="leaves", **options)
    return augmentations.remove_calibration(sequence)


@pytest.mark.parametrize("fov_deg", [10, 20, 40, 100, 150])
def test_pan_through_unknown_lens_gives_bridges_and_no_keyframe(fov_deg):
    sequence = render_uncalibrated("yaw", fov_deg, yaw_deg=fov_deg / 45, pitch_deg=15, shake_deg=fov_deg / 500)
    decisions = run_gate(sequence)
    assert not select_keyframes(decisions)
    assert len(get_accepted_frames(decisions)) >= 2
    assert decisions[-1].segment == 0


def test_orbit_through_unknown_long_lens_gives_keyframes():
    sequence = render_uncalibrated("orbit", 25, speed=0.012, relief=0.15, pitch_deg=35)
    assert len(select_keyframes(run_gate(sequence))) >= 4


@pytest.mark.parametrize("effect", EFFECTS)
def test_effect_gives_no_keyframe_without_translation(effect):
    for motion in ("hover", "yaw"):
        assert not select_keyframes(run_gate(EFFECTS[effect](render_uncalibrated(motion, pitch_deg=20))))


@pytest.mark.parametrize("effect", EFFECTS)
def test_effect_does_not_hide_translation(effect):
    sequence = EFFECTS[effect](render_uncalibrated("sideways", speed=0.015, pitch_deg=20))
    assert len(select_keyframes(run_gate(sequence))) >= 4


def test_translation_over_plane_with_unknown_lens_is_bridged_and_names_lens():
    sequence = render_uncalibrated("nadir", relief=0, pitch_deg=90, speed=0.02, shake_deg=0.01)
    decisions = run_gate(sequence)
    bridges = [decision for decision in decisions if decision.reason == "overlap"]
    assert len(bridges) >= 1
    assert {(decision.action, decision.rejected_by) for decision in bridges} == {("bridge", "lens")}
    assert count_stream_errors(sequence, decisions)["breaks"] == 0
    assert len(select_keyframes(run_gate(sequence, GateConfig(fov_deg=65)))) >= 5


def test_min_baseline_is_measured_against_near_scene_under_sky():
    sequence = dynamic_content.add_clouds(render_uncalibrated("sideways", speed=0.012, pitch_deg=20), 0.6, 0.0)
    keyframes = select_keyframes(run_gate(sequence, GateConfig(min_baseline=0.1, fov_deg=65)))
    assert len(keyframes) >= 3


def test_rejected_by_is_set_exactly_for_critical_verdicts():
    decisions = run_gate(render_uncalibrated("tour", frame_count=70))
    assert {"rotation_fit", "screening"} <= {decision.rejected_by for decision in decisions}
    for decision in decisions:
        assert (decision.rejected_by is None) == (decision.verdict in ("good", "unknown"))
        assert decision.probability is None or 0 <= decision.probability <= 1


def test_time_lapse_gives_same_keyframes_at_any_frame_rate():
    images = list(render_uncalibrated("nadir", frame_count=12, speed=0.2, relief=0.3, shake_deg=1).frames())
    counts = []
    for interval_s in (1 / 30, 1):
        gate = Gate()
        counts.append(sum(gate.process(image, index * interval_s).accepted for index, image in enumerate(images)))
    assert counts[0] >= counts[1] - 1 >= 9


def test_photos_of_repeating_ground_are_matched_at_true_period():
    rows, columns = np.ogrid[:240, :1024]
    panels = np.where(columns % 10 < 1, 200, 40)
    ground = cv2.GaussianBlur(
        np.where(rows % 20 > 8, panels, make_texture("leaves", 1024, 0)[:240]).astype("u1"), (3, 3), 0
    )
    gate = Gate(config=GateConfig(fov_deg=70))
    decisions = [gate.process(ground[:, 62 * index : 62 * index + 320], index) for index in range(8)]
    assert [decision.action for decision in decisions[1:]] == ["keyframe"] * 7


def test_chain_continues_when_orientation_tag_changes():
    sequence = render_uncalibrated("sideways", frame_count=6, speed=0.1)
    gate = Gate()
    decisions = [
        gate.process(np.rot90(image, index // 2 % 2).copy(), index) for index, image in enumerate(sequence.frames())
    ]
    assert [decision.action for decision in decisions[1:]] == ["keyframe"] * 5


def test_fade_in_keeps_no_black_frame():
    sequence = render_uncalibrated("hover")
    images = [cv2.convertScaleAbs(image, alpha=index / 40) for index, image in enumerate(sequence.frames())]
    accepted_frames = get_accepted_frames(process_images(Gate(), images))
    assert len(accepted_frames) == 1
    assert images[accepted_frames[0]].max() >= 24


def test_estimate_replaces_stated_field_of_view_only_if_it_contradicts_it():
    sequence = render_uncalibrated("yaw", 60, frame_count=90, yaw_deg=2.0, pitch_deg=20)
    true_focal = sequence.truth.camera.fx
    for fov_deg, expected_source in ((0, "estimate"), (62, "fov"), (90, "estimate")):
        gate = Gate(config=replace(GateConfig(), fov_deg=fov_deg))
        process_images(gate, sequence.frames())
        assert gate.camera.source == expected_source
        assert gate.camera.fx == pytest.approx(true_focal, rel=0.1)


def test_graph_does_not_take_sky_for_revisit(shared):
    gate = Gate(config=load_config("sfm"))
    frames = open_source(shared / "samples/gopro/karma.mp4")
    assert len(select_keyframes([gate.process(frame.pixels, stamp_ns=frame.stamp_ns) for frame in frames])) >= 8
