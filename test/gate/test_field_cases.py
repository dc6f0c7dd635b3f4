"""The gate under the motions, scenes and disturbances of field use, on real sequences."""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import permutations

import cv2
import numpy as np
import pytest

from critcam_ros import Gate, GateConfig
from critcam_ros.evaluation.metrics import count_stream_errors, run_gate
from critcam_ros.ground_truth.labelled_directory import open_sequence
from critcam_ros.simulation import augmentations, dynamic_content
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.simulation.textures import make_texture
from critcam_ros.training.training_set import resize_to_working_size

from support.gate_streams import get_accepted_frames, process_images, select_keyframes

AUGMENTATIONS = {
    "overlay": augmentations.add_overlay,
    "moving_object": augmentations.add_moving_object,
    "long_focal_length": lambda sequence: augmentations.perturb_focal_length(sequence, 0.1),
    "short_focal_length": lambda sequence: augmentations.perturb_focal_length(sequence, -0.1),
    "no_distortion_model": augmentations.remove_distortion_model,
    "no_calibration": augmentations.remove_calibration,
    "rolling_shutter": lambda sequence: augmentations.add_rolling_shutter(sequence, 0.9),
}


@pytest.fixture(scope="module")
def load_sequence(shared):
    @cache
    def load_sequence(name, start=0, stop=None):
        sequence = augmentations.slice_frames(open_sequence(shared / "data" / name), start, stop)
        return augmentations.cache_frames(resize_to_working_size(sequence))

    return load_sequence


def count_gate_errors(sequence, config=None):
    return count_stream_errors(sequence, run_gate(sequence, config))


def zoom_image(image, camera, factor):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((camera.cx, camera.cy), 0, factor), image.shape[::-1])


def add_vibration(image, camera, sigma_rad, rng):
    homography = camera.matrix @ cv2.Rodrigues(rng.normal(0, sigma_rad, 3))[0] @ np.linalg.inv(camera.matrix)
    return cv2.warpPerspective(image, homography, image.shape[::-1], borderMode=cv2.BORDER_REFLECT)


def test_gate_accepts_one_frame_in_minute_of_hover_with_vibration_and_moving_grass(load_sequence):
    sequence = load_sequence("pets_static_crowd", 0, 60)
    images = list(sequence.frames())
    rng = np.random.default_rng(0)

    def make_frame(index):
        image = images[abs(index % 118 - 59)].copy()
        for row in range(image.shape[0] * 4 // 5, image.shape[0], 8):
            image[row : row + 8] = np.roll(image[row : row + 8], round(2 * np.sin(index / 5 + row)), 1)
        return add_vibration(image, sequence.camera, 0.004, rng)

    assert len(get_accepted_frames(process_images(Gate(sequence.camera), map(make_frame, range(1800))))) == 1


def test_gate_bridges_pure_rotation_without_keyframes(load_sequence):
    sequence = load_sequence("turn_parrington")
    decisions = run_gate(sequence)
    counts = count_stream_errors(sequence, decisions)
    assert counts["bridges"] > 5
    assert counts["keyframes"] == counts["breaks"] == counts["early_bridges"] == 0
    verdict_counts = Counter(decision.verdict for decision in decisions[1:])
    assert verdict_counts["rotation"] > 0.8 * (len(decisions) - verdict_counts["static"])


def test_baseline_accumulates_at_high_altitude_over_flat_ground(load_sequence):
    sequence = load_sequence("npu_village_nadir", 0, 1)
    image = next(sequence.frames())
    camera = replace(sequence.camera, distortion=())
    shifts = (np.array([[1, 0, -0.003 * camera.fx * index], [0, 1, 0]]) for index in range(70))
    decisions = process_images(Gate(camera), (cv2.warpAffine(image, shift, image.shape[::-1]) for shift in shifts))
    baseline_ratios = 0.003 * np.diff(get_accepted_frames(decisions))
    assert len(baseline_ratios) >= 1
    assert 0.01 < baseline_ratios.min() <= baseline_ratios.max() < 0.12
    assert not any(decision.reason == "overlap" for decision in decisions)


@pytest.mark.parametrize(("name", "step"), [("odm_caliterra", 1), ("tum_fr1_xyz", 15)])
def test_gate_matches_photos_and_video_with_dropped_frames(load_sequence, name, step):
    sequence = augmentations.slice_frames(load_sequence(name, 0, 300), step=step)
    decisions = run_gate(sequence)
    assert decisions[-1].segment == 0
    assert count_stream_errors(sequence, decisions)["late"] == 0


def test_gate_marks_keyframes_as_forward_when_driving_towards_far_horizon(load_sequence):
    keyframes = select_keyframes(run_gate(augmentations.add_far_horizon(load_sequence("kitti_00_start", 0, 40), 0.5)))
    assert len(keyframes) > 15
    assert np.median([decision.forward for decision in keyframes]) > 0.9


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_augmentation_causes_no_false_keyframe_and_few_late_ones(load_sequence, augmentation):
    augment_sequence = AUGMENTATIONS[augmentation]
    assert count_gate_errors(augment_sequence(load_sequence("yaw_caliterra")))["keyframes"] == 0
    assert count_gate_errors(augment_sequence(load_sequence("turn_parrington")))["keyframes"] == 0
    counts = count_gate_errors(augment_sequence(load_sequence("tum_fr1_xyz", 0, 300)))
    # Much of this sequence approaches a flat desk, which is close to a zoom.
    assert counts["late"] <= (0.08 if augmentation in ("no_calibration", "moving_object") else 0.02) * counts["frames"]


def test_object_moving_with_fast_camera_delays_few_keyframes(load_sequence):
    counts = count_gate_errors(augmentations.add_moving_object(load_sequence("hololens_room", 0, 130), 0.25, 1))
    assert counts["late"] <= 0.05 * counts["frames"]


def test_object_moving_with_slow_yaw_gives_no_keyframe(load_sequence):
    seeds = (10_003, 10_005, 10_008, 10_012)
    sequences = (augmentations.add_moving_object(load_sequence("yaw_caliterra"), seed=seed) for seed in seeds)
    assert not any(count_gate_errors(sequence)["keyframes"] for sequence in sequences)


@pytest.mark.parametrize("seed", [10_000, 10_001, 10_002])
def test_flat_object_before_fixed_camera_gives_no_keyframe(load_sequence, seed):
    sequence = augmentations.add_moving_object(load_sequence("pets_static_crowd"), seed=seed)
    assert count_gate_errors(sequence)["keyframes"] == 0


@pytest.mark.parametrize("start_frame", range(0, 20, 2))
def test_tracking_continues_when_ground_leaves_view_at_take_off(load_sequence, start_frame):
    decisions = run_gate(augmentations.slice_frames(load_sequence("euroc_mh05_takeoff", 0, 45), start_frame))
    assert decisions[-1].segment == 0
    assert not any(decision.reason == "lost" for decision in decisions)


def test_mask_excludes_airframe_that_covers_most_of_image(load_sequence, tmp_path):
    mask = np.zeros((240, 320), np.uint8)
    mask[:140, :220] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), cv2.resize(mask, (640, 480)))
    airframe = make_texture("blocks", 512, 0)[:240, :320]
    sequence = load_sequence("tum_fr1_xyz", 0, 300)
    occluded_sequence = augmentations.map_frames(sequence, lambda image, _: np.where(mask, image, airframe))
    assert count_gate_errors(occluded_sequence, GateConfig(mask=str(tmp_path / "mask.png")))["late"] < 6
    assert count_gate_errors(occluded_sequence)["late"] > 6  # the control: the airframe matters without the mask


def test_gate_accepts_one_frame_of_pedestrians_with_static_camera(load_sequence):
    assert len(get_accepted_frames(run_gate(load_sequence("pets_static_crowd")))) == 1


@pytest.mark.parametrize(("width_px", "vibration_sigma_rad"), [(130, 0), (150, 0.006), (170, 0), (170, 0.006)])
def test_gate_rejects_large_occluder_with_static_camera(load_sequence, width_px, vibration_sigma_rad):
    sequence = load_sequence("pets_static_crowd", 0, 1)
    background = next(sequence.frames())
    camera = sequence.camera
    occluder = make_texture("blocks", 512, 1)[: camera.height, :width_px]
    rng = np.random.default_rng(width_px)

    def make_frame(index):
        shift = np.array([[1.0, 0, 12 * (index - 5) - width_px], [0, 1, 0]])
        size = background.shape[::-1]
        image = cv2.warpAffine(occluder, shift, size, background.copy(), borderMode=cv2.BORDER_TRANSPARENT)
        return add_vibration(image, camera, vibration_sigma_rad, rng)

    assert not select_keyframes(process_images(Gate(camera), map(make_frame, range(55))))


def test_vehicle_that_covers_all_texture_starts_no_segment(load_sequence):
    decisions = run_gate(dynamic_content.add_passing_vehicle(load_sequence("pets_static_crowd", 0, 60), 2.0, 10_000))
    assert sum(decision.reason == "lost" for decision in decisions) >= 7  # one second
    assert decisions[-1].segment == 0


@pytest.mark.parametrize("noise_sigma", [pytest.param(2, id="fog"), pytest.param(120, id="water")])
def test_untrackable_scene_is_unknown_and_bridged_at_intervals(load_sequence, noise_sigma):
    sequence = load_sequence("tum_fr1_xyz", 0, 300)
    rng = np.random.default_rng(0)
    make_noise_images = (
        cv2.GaussianBlur(rng.normal(150, noise_sigma, (240, 320)), (0, 0), 1.5).astype(np.uint8) for _ in range(200)
    )
    decisions = process_images(Gate(sequence.camera), [next(sequence.frames()), *make_noise_images])
    assert {decision.verdict for decision in decisions} == {"unknown"}
    accepted_frames = get_accepted_frames(decisions)
    assert len(accepted_frames) <= 7
    assert np.diff([*accepted_frames, 200]).max() <= 61


@pytest.mark.parametrize("grey_level", [0, 255])
def test_gate_rejects_black_or_saturated_frames_and_resumes_tracking(load_sequence, grey_level):
    sequence = load_sequence("tum_fr1_xyz", 0, 300)
    images = list(sequence.frames())
    blank_images = [np.full_like(images[0], grey_level)] * 100
    decisions = process_images(Gate(sequence.camera), [images[0], *blank_images, images[15]])
    assert Counter(decision.reason for decision in decisions[1:-1]) == {"textureless": 100}
    assert (decisions[-1].reference, decisions[-1].segment, decisions[-1].verdict) == (0, 0, "good")


def test_scene_cut_starts_segment(load_sequence):
    names = "kitti_00_start", "turn_parrington", "tum_fr1_xyz", "hololens_room", "odm_caliterra", "pets_static_crowd"
    images = [cv2.resize(next(load_sequence(name, 0, 1).frames()), (320, 240)) for name in names]
    for first, second in permutations(images, 2):
        gate = Gate()
        assert [gate.process(first, 0).reason, gate.process(second, 1).reason] == ["first", "first"]


def test_gate_selects_keyframes_during_persistent_blur(load_sequence):
    sequence = load_sequence("tum_fr1_xyz", 0, 300)
    counts = count_gate_errors(
        augmentations.map_frames(sequence, lambda image, frame: cv2.blur(image, (5, 5)) if frame > 60 else image)
    )
    assert counts["late"] <= 2
    assert counts["breaks"] == 0


@pytest.mark.parametrize("warp_type", ["zoom", "stabilisation"])
def test_image_warp_of_non_planar_scene_gives_no_keyframe(load_sequence, warp_type):
    sequence = load_sequence("euroc_mh05_takeoff", 300, 360)
    gate = Gate(sequence.camera)
    reference_image = next(
        image
        for frame, image in enumerate(sequence.frames())
        if gate.process(image, frame / 30).accepted and frame > 20
    )

    def make_frame(index):
        if warp_type == "zoom":
            return zoom_image(reference_image, sequence.camera, 1 + index / 100)
        shift = np.array([[1.0, 0, 18 * np.sin(index / 8)], [0, 1, 0]])
        return cv2.warpAffine(reference_image, shift, reference_image.shape[::-1])

    assert not select_keyframes(process_images(gate, map(make_frame, range(40)), start_frame=90))


def test_approach_to_desk_with_guessed_lens_is_not_image_warp(load_sequence):
    decisions = run_gate(augmentations.remove_calibration(load_sequence("tum_fr1_xyz", 0, 130)))
    assert not any(decision.rejected_by == "image_warp" for decision in decisions)


@pytest.mark.parametrize(
    "is_zoom_reported",
    [
        True,
        pytest.param(
            False,
            marks=pytest.mark.xfail(
                strict=True,
                raises=AssertionError,
                reason="with fixed intrinsics, a zoom has the same homography as motion towards a plane",
            ),
        ),
    ],
)
def test_zoom_on_planar_scene_gives_no_keyframe(load_sequence, is_zoom_reported):
    sequence = load_sequence("npu_village_nadir", 0, 1)
    image = next(sequence.frames())
    camera = replace(sequence.camera, distortion=())
    gate = Gate(camera)
    decisions = []
    for frame in range(15):
        factor = 1 + frame / 100
        if is_zoom_reported:
            gate.set_camera(replace(camera, fx=camera.fx * factor, fy=camera.fy * factor))
        decisions.append(gate.process(zoom_image(image, camera, factor), frame / 30))
    assert not select_keyframes(decisions)
    assert {decision.verdict for decision in decisions[1:]} == {"static"}


@pytest.mark.parametrize("size", [(640, 360), (1920, 1080)])
@pytest.mark.parametrize("motion", ["yaw", "sideways"])
def test_gate_classifies_fine_texture_at_any_resolution(size, motion):
    counts = count_gate_errors(render_sequence(motion, 20_000, frames=9, size=size, texture="grain", speed=0.015))
    assert counts["late"] == 0
    assert (counts["keyframes"] > 0) == (motion == "sideways")
