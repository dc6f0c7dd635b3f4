import cv2
import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.frontend.alignment import apply_homography
from critcam_ros.frontend.matching import match_views
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph import landmarks
from critcam_ros.pose_graph.landmark_kernels import TEMPLATE_RADIUS_PX, align_affine_patches
from critcam_ros.pose_graph.tracks import gather_landmark_tracks

CAMERA = Camera.from_fov(256, 192, 70)


def sample_texture(x, y):
    """Return the grey levels of a band-limited texture at any real coordinates."""
    rng = np.random.default_rng(0)
    waves = zip(*rng.uniform(-0.6, 0.6, (2, 40)), rng.uniform(0, 2 * np.pi, 40), strict=True)
    return 128 + 8 * sum(np.sin(u * x + v * y + phase) for u, v, phase in waves)


def render_image(warp, gain=1.0):
    """Return the texture as moved by a (3, 3) affine map."""
    y, x = np.indices((CAMERA.height, CAMERA.width))
    inverse = np.linalg.inv(warp)
    source_x, source_y = (row[0] * x + row[1] * y + row[2] for row in inverse[:2])
    return np.clip(np.rint(gain * sample_texture(source_x, source_y)), 0, 255).astype(np.uint8)


def cut_template(x, y):
    radius = TEMPLATE_RADIUS_PX
    return render_image(np.eye(3))[y - radius : y + radius + 1, x - radius : x + radius + 1].reshape(1, -1)


def test_affine_alignment_recovers_warp_under_gain_change():
    warp = np.array([[1.08, 0.05, -9.3], [-0.04, 0.95, 7.6], [0, 0, 1]])
    centre = warp[:2] @ (100, 80, 1)
    warps = np.c_[np.eye(2), centre + np.array([1.5, -1.2])][None].copy()
    assert align_affine_patches(render_image(warp, gain=0.7), cut_template(100, 80), warps) > 0.99
    assert warps[0, :, 2] == pytest.approx(centre, abs=0.08)
    assert warps[0, :, :2] == pytest.approx(warp[:2, :2], abs=0.03)


@pytest.mark.parametrize("x", [2, 254, -1e30, np.nan])
def test_affine_alignment_fails_outside_image(x):
    warps = np.array([[[1, 0, x], [0, 1, 80.0]]])
    assert align_affine_patches(render_image(np.eye(3)), cut_template(100, 80), warps) == 0


def test_affine_alignment_fails_for_blank_template():
    warps = np.array([[[1, 0, 100], [0, 1, 80.0]]])
    assert align_affine_patches(render_image(np.eye(3)), np.full_like(cut_template(100, 80), 90), warps) == 0


@pytest.mark.parametrize("cached_keyframe_count", [0, 12])
def test_landmarks_do_not_drift_along_keyframes(cached_keyframe_count, monkeypatch):
    monkeypatch.setattr(landmarks, "CACHED_KEYFRAME_COUNT", cached_keyframe_count)
    step = np.vstack([cv2.getRotationMatrix2D((90, 96), 3, 1.02), (0, 0, 1)])
    views = [View(render_image(np.linalg.matrix_power(step, frame)), CAMERA) for frame in range(5)]
    tracker = landmarks.LandmarkTracker()
    for frame, view in enumerate(views):
        tracker.start_keyframe(frame, view)
        if frame:
            tracker.track(frame - 1, views[frame - 1], match_views(views[frame - 1], view))
        tracker.finish_keyframe()
    matches = tracker.make_matches(0)
    assert len(matches) == tracker.count_shared(0) > 0.6 * len(tracker.landmarks[0].ids) > 50
    errors_px = matches.second - apply_homography(matches.first, np.linalg.matrix_power(step, 4))
    assert np.median(np.linalg.norm(errors_px, axis=1)) < 0.1


def test_landmarks_avoid_masked_region():
    mask = np.full((CAMERA.height, CAMERA.width), 255, np.uint8)
    mask[:, :128] = 0
    tracker = landmarks.LandmarkTracker()
    tracker.start_keyframe(0, View(render_image(np.eye(3)), CAMERA, mask))
    tracker.finish_keyframe()
    assert tracker.landmarks[0].pixels[:, 0].min() > 128 + TEMPLATE_RADIUS_PX - 1


def test_landmark_tracks_start_at_first_node_and_omit_single_observations():
    ids = [np.array([7, 3, 5]), np.array([], int), np.array([3, 9]), np.array([9, 3])]
    tracks = gather_landmark_tracks(ids, [np.outer(node_ids, np.ones(3)) for node_ids in ids])
    assert tracks.host_indices.tolist() == [0, 2]
    assert tracks.point_indices.tolist() == [0, 0, 1]
    assert tracks.node_indices.tolist() == [2, 3, 3]
    assert tracks.bearings[:, 0].tolist() == [3, 3, 9]
