"""The gate's verdicts, policy and state, on rendered sequences."""

import gc
import weakref
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Gate, GateConfig, InputError, judge_pair
from critcam_ros.evaluation.metrics import count_stream_errors, run_gate
from critcam_ros.gate.decision import DECISION_COLUMNS, REASON_DESCRIPTIONS
from critcam_ros.gate.policy import MAX_UNMATCHED_REFERENCE_COUNT
from critcam_ros.simulation.augmentations import cache_frames
from critcam_ros.simulation.sequences import MOTIONS, render_sequence

from support.gate_streams import get_accepted_frames, process_images, select_keyframes

CAMERA = replace(Camera.from_fov(320, 240, 65), source="calibration")
NOISE_LEVELS = [(180, 1), (180, 2), (180, 3), (120, 6), (8, 5)]  # mean and sigma, in grey levels
STRONG_NOISE_LEVEL = (128, 12)  # above MAX_NOISE_GREY_LEVELS


def make_sequence(motion, frame_count=40, seed=20_000, **options):
    return cache_frames(render_sequence(motion, seed, frames=frame_count, camera=CAMERA, texture="leaves", **options))


def process_noisy_images(image, blank_row_count, mean, sigma):
    """Return the decisions on 15 noisy copies of an image whose top rows are replaced by a uniform grey."""
    rng = np.random.default_rng(0)
    image = image.astype(float)
    image[:blank_row_count] = mean
    images = [np.clip(image + rng.normal(0, sigma, image.shape), 0, 255).astype(np.uint8) for _ in range(15)]
    return process_images(Gate(CAMERA), images)


def make_dark_12_bit_image():
    return np.random.default_rng(0).integers(60, 140, (CAMERA.height, CAMERA.width)).astype(np.uint16)


@pytest.fixture(scope="module")
def sideways_sequence():
    return make_sequence("sideways", speed=0.01)


@pytest.fixture(scope="module")
def images(sideways_sequence):
    return list(sideways_sequence.frames())


@pytest.mark.parametrize("motion", MOTIONS)
def test_gate_makes_no_error_on_rendered_motion(motion):
    sequence = make_sequence(motion, 56, speed=0.012)
    decisions = run_gate(sequence)
    counts = count_stream_errors(sequence, decisions)
    assert not any(counts[error] for error in ("false_keyframes", "late", "breaks", "early_bridges"))
    assert (counts["keyframes"] == 0) == (motion in ("hover", "yaw"))
    assert all(decision.solved and decision.verdict == "good" for decision in select_keyframes(decisions))
    assert all(decision.reason in REASON_DESCRIPTIONS for decision in decisions)
    assert all(tuple(decision.to_row()) == DECISION_COLUMNS for decision in decisions)


def test_judge_pair_distinguishes_all_verdicts(images):
    pairs = {
        "static": (images[0], images[0]),
        "rotation": list(make_sequence("yaw", 9, yaw_deg=1.5).frames())[::8],
        "short_baseline": list(make_sequence("sideways", 9, speed=0.0008).frames())[::8],
        "good": (images[0], images[10]),
        "unknown": (images[0], np.zeros_like(images[0])),
    }
    assert [judge_pair(*pair, CAMERA).verdict for pair in pairs.values()] == list(pairs)


def test_early_exit_reuses_verdict_for_three_frames_until_motion(images):
    gate = Gate(CAMERA)
    decisions = process_images(gate, images[:1] * 8)[1:]
    assert {decision.verdict for decision in decisions} == {"static"}
    assert [decision.frame for decision in decisions if decision.inliers] == [1, 5]
    assert gate.process(images[8], 8 / 30).action == "keyframe"


def test_gate_tracks_every_frame_without_shortcuts(images):
    decisions = process_images(Gate(CAMERA, GateConfig(shortcuts=False)), images[:1] * 4)
    assert all(decision.inliers for decision in decisions[1:])


def test_early_exit_reuses_no_verdict_after_long_interval(images):
    gate = Gate(CAMERA)
    decisions = [gate.process(images[0], stamp_s) for stamp_s in range(4)]
    assert all(decision.inliers for decision in decisions[1:])


@pytest.mark.parametrize("seed", range(3))
def test_keyframe_baseline_matches_probability_threshold(seed):
    sequence = make_sequence("sideways", 60, 20_000 + seed, speed=0.003)
    accepted_frames = get_accepted_frames(run_gate(sequence))
    assert len(accepted_frames) > 2
    assert (
        0.03 < np.median([sequence.truth.compute_baseline_ratio(*pair) for pair in pairwise(accepted_frames)]) < 0.055
    )


def test_gate_solves_every_frame_with_paper_model(sideways_sequence):
    decisions = run_gate(sideways_sequence, GateConfig(model="paper"))
    assert all(decision.solved for decision in decisions[1:])
    assert select_keyframes(decisions)


def test_environment_variable_selects_model(images, monkeypatch):
    monkeypatch.setenv("CRITCAM_MODEL", "paper")
    gate = Gate()
    gate.process(images[0], 0)
    assert list(gate.last_result.classifier.baseline_model.features) == ["V", "D", "K"]


def test_decisions_depend_only_on_pixels_and_stamp_differences(images):
    def get_unstamped_decisions(images, start_ns):
        gate = Gate(CAMERA)
        decisions = [gate.process(image, stamp_ns=start_ns + frame * 33_333_333) for frame, image in enumerate(images)]
        return [replace(decision, stamp_ns=0, reference_stamp_ns=0) for decision in decisions]

    bgr_images = [np.dstack([image] * 3) for image in images]
    assert get_unstamped_decisions(images, 0) == get_unstamped_decisions(bgr_images, 1_700_000_000 * 10**9)


def test_buffer_is_bounded_and_holds_no_reference_to_input_array(images):
    gate = Gate(CAMERA, GateConfig(buffer_size=3))
    image = images[0].copy()
    gate.process(image, -1.0)
    first_view_ref = weakref.ref(gate.last_result.view)
    image_ref = weakref.ref(image)
    del image
    assert image_ref() is None
    reference_frames = [decision.frame for decision in process_images(gate, images) if decision.becomes_reference]
    gc.collect()
    assert len(reference_frames) > 4
    assert [keyframe.frame for keyframe in gate.keyframes] == reference_frames[-3:]
    assert first_view_ref() is None


def test_min_baseline_sets_keyframe_spacing(sideways_sequence):
    accepted_frames = get_accepted_frames(run_gate(sideways_sequence, GateConfig(min_baseline=0.12)))
    assert len(accepted_frames) > 2
    assert all(0.09 < sideways_sequence.truth.compute_baseline_ratio(*pair) < 0.2 for pair in pairwise(accepted_frames))


def test_max_interval_adds_bridges_and_changes_no_keyframe():
    sequence = make_sequence("sideways", 70, speed=0.0015)
    expected_keyframes = select_keyframes(run_gate(sequence))
    decisions = run_gate(sequence, GateConfig(max_interval=0.2))
    assert expected_keyframes
    assert select_keyframes(decisions) == expected_keyframes
    assert np.diff([decision.stamp_ns for decision in decisions if decision.accepted]).max() <= 0.2e9 + 1


def test_force_keyframe_accepts_one_bridge_that_is_no_reference(images):
    gate = Gate(CAMERA)
    gate.process(images[0], 0)
    gate.force_keyframe()
    forced_decision, next_decision = process_images(gate, images[:1] * 2, start_frame=3)
    assert (forced_decision.action, forced_decision.reason) == ("bridge", "forced")
    assert not next_decision.accepted
    assert next_decision.reference == 0


def test_gate_rejects_blurred_frame_and_accepts_next_sharp_frame(sideways_sequence, images):
    sharp_image = next(
        image for frame, image in enumerate(images) if sideways_sequence.truth.compute_baseline_ratio(0, frame) > 0.05
    )
    blurred_image = cv2.GaussianBlur(sharp_image, (0, 0), 1.2)
    gate = Gate(CAMERA, GateConfig(min_sharpness=0.8, min_baseline=0.05))
    decisions = process_images(gate, [images[0], blurred_image, sharp_image])
    assert [decision.reason for decision in decisions] == ["first", "blurred", "baseline"]


def test_only_reset_starts_segment_while_view_continues(images):
    gate = Gate(CAMERA)
    image = images[0]
    decisions = [gate.process(image, stamp_s) for stamp_s in (5.0, 5.0, 1.0)]
    decisions += [gate.unreadable(0), gate.process(cv2.resize(image, (640, 480)), 1.1)]
    gate.reset()
    decisions.append(gate.process(image, 1.2))
    assert [(decision.frame, decision.segment, decision.reason) for decision in decisions] == [
        (0, 0, "first"),
        (1, 0, "critical"),
        (2, 0, "critical"),
        (3, 0, "unreadable"),
        (4, 0, "critical"),
        (5, 1, "first"),
    ]


def test_gate_relocalizes_against_earlier_keyframe_in_same_segment():
    images = list(make_sequence("yaw", 70, yaw_deg=2.0, pitch_deg=25).frames())
    *decisions, relocalized = process_images(Gate(CAMERA), [*images, images[0]])
    assert len(get_accepted_frames(decisions)) > 4
    assert relocalized.segment == 0
    assert relocalized.reference < 30
    assert relocalized.verdict == "rotation"


def test_backward_stamp_starts_segment_at_once_if_view_jumps_too(images):
    gate = Gate(CAMERA)
    process_images(gate, images[:20])
    decision = gate.process(next(make_sequence("hover", seed=20_002).frames()), 0)
    assert (decision.segment, decision.reason) == (1, "first")


def test_pure_rotation_gives_estimate_of_unknown_focal_length():
    camera = replace(Camera.from_fov(320, 240, 55), source="calibration")
    sequence = render_sequence("yaw", 20_001, frames=70, camera=camera, yaw_deg=1.5, pitch_deg=25)
    gate = Gate()
    assert not select_keyframes(process_images(gate, sequence.frames()))
    assert gate.camera.source == "estimate"
    assert gate.camera.fx == pytest.approx(camera.fx, rel=0.03)


@pytest.mark.parametrize(("source", "expected_fov_deg"), [("exif", 100), ("calibration", 65)])
def test_fov_parameter_overrides_exif_but_not_calibration(images, source, expected_fov_deg):
    gate = Gate(replace(CAMERA, source=source), GateConfig(fov_deg=100))
    gate.process(images[0], 0)
    assert gate.camera.fx == pytest.approx(Camera.from_fov(320, 240, expected_fov_deg).fx)


def test_late_calibration_is_not_classified_as_motion(images):
    gate = Gate(config=GateConfig(fov_deg=90))
    gate.process(images[0], 0)
    gate.set_camera(CAMERA)
    assert [decision.verdict for decision in process_images(gate, images[:1] * 3, start_frame=3)] == ["static"] * 3


def test_invalid_input_raises_one_line_error_and_leaves_gate_unchanged(images, tmp_path):
    expected_decisions = process_images(Gate(CAMERA), images[:8])[4:]
    gate = Gate(CAMERA)
    process_images(gate, images[:4])
    image = images[0]
    cv2.imwrite(str(tmp_path / "wide.png"), image[:100])
    invalid_calls = {
        "320x100.*320x240": lambda: gate.process(image[:100], 9),
        "uint8 or uint16 array, not float64": lambda: gate.process(image.astype(float), 9),
        "stamp is nan": lambda: gate.process(image, float("nan")),
        r"stamp is 1e\+300": lambda: gate.process(image, 1e300),
        "stamp is '1'": lambda: gate.process(image, stamp_ns="1"),
        "exactly one of stamp": lambda: gate.process(image),
        "mask is 320x100": lambda: gate.reconfigure(GateConfig(mask=str(tmp_path / "wide.png"))),
        "none.png is missing": lambda: gate.reconfigure(GateConfig(mask=str(tmp_path / "none.png"))),
        "cannot read the model .*none.json": lambda: gate.reconfigure(GateConfig(model=str(tmp_path / "none.json"))),
    }
    for message, call in invalid_calls.items():
        with pytest.raises(InputError, match=rf"\A.*{message}.*\Z"):
            call()
    assert process_images(gate, images[4:8], start_frame=4) == expected_decisions


def test_image_that_mismatches_mask_leaves_camera_unchanged(images, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.full((240, 320), 255, np.uint8))
    gate = Gate(config=GateConfig(mask=str(tmp_path / "mask.png")))
    gate.process(images[0], 0)
    with pytest.raises(InputError, match="mask is 320x240"):
        gate.process(images[0][:100], 0.1)
    assert gate.process(images[0], 0.2).verdict == "static"
    assert gate.last_result.view.camera.height == 240


@pytest.mark.parametrize(("mean", "sigma"), [*NOISE_LEVELS, STRONG_NOISE_LEVEL])
@pytest.mark.parametrize("blank_row_count", [120, 170])
def test_gate_accepts_only_first_frame_of_static_scene_with_noisy_blank_region(images, blank_row_count, mean, sigma):
    decisions = process_noisy_images(images[0], blank_row_count, mean, sigma)
    assert not any(decision.verdict == "good" for decision in decisions)
    assert get_accepted_frames(decisions) == [0]


@pytest.mark.parametrize(
    ("mean", "sigma"),
    [
        *NOISE_LEVELS,
        pytest.param(
            *STRONG_NOISE_LEVEL,
            marks=pytest.mark.xfail(
                strict=True,
                raises=AssertionError,
                reason="noise above MAX_NOISE_GREY_LEVELS counts as texture, and gives two `first` bridges",
            ),
        ),
    ],
)
def test_gate_accepts_no_frame_of_pure_noise(images, mean, sigma):
    assert get_accepted_frames(process_noisy_images(images[0], CAMERA.height, mean, sigma)) == []


def test_gate_estimates_no_geometry_and_limits_bridges_on_strong_pure_noise(images):
    decisions = process_noisy_images(images[0], CAMERA.height, *STRONG_NOISE_LEVEL)
    assert {decision.verdict for decision in decisions} == {"unknown"}
    assert len(get_accepted_frames(decisions)) <= MAX_UNMATCHED_REFERENCE_COUNT


def test_16_bit_scale_persists_through_dark_frame_and_hot_pixel(images):
    image = images[0].astype(np.uint16) * 16
    image[0, 0] = 65535
    decisions = process_images(Gate(CAMERA), [image, make_dark_12_bit_image(), image])
    assert [decision.reason for decision in decisions] == ["first", "textureless", "critical"]


def test_16_bit_scale_persists_through_camera_change(images):
    gate = Gate()
    gate.process(images[0].astype(np.uint16) * 16, 0)
    gate.set_camera(CAMERA)
    gate.reconfigure(GateConfig(fov_deg=60))
    assert gate.process(make_dark_12_bit_image(), 0.1).reason == "textureless"


@pytest.mark.parametrize("seed", range(6))
def test_gate_returns_decision_for_degenerate_images(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(32, 300, 2)
    ramp = np.arange(width, dtype=np.uint8) * np.ones((height, 1), np.uint8)
    dots = np.zeros((height, width), np.uint8)
    dots[height // 2, ::5] = 255
    checkerboard = np.uint8((np.indices((height, width)) // 8).sum(axis=0) % 2 * 255)
    patterns = [rng.integers(0, 256, (height, width), np.uint8), ramp, ramp * 32, dots, checkerboard, 0 * dots]
    gate = Gate()
    for index in range(40):
        image = np.roll(patterns[rng.integers(len(patterns))], rng.integers(4), 1)
        for _ in range(2):
            assert gate.process(image, index / 4).reason in REASON_DESCRIPTIONS
