import cv2
import numpy as np

from critcam_ros.pipelines.dataset.descriptors import describe_tracks, link_tracks, match_pairs, retrieve_pairs
from critcam_ros.pipelines.dataset.patch_tracking import PatchTracker
from critcam_ros.pipelines.dataset.tracks import find_matches

SIZE = (320, 240)


def make_texture(seed):
    noise = np.random.default_rng(seed).normal(size=SIZE[::-1])
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def test_tracks_do_not_drift_under_zoom_roll_and_exposure_change():
    texture = make_texture(0)
    tracker = PatchTracker()
    first = tracker.track(texture, np.eye(3), None)
    for step in range(1, 16):
        warp = cv2.getRotationMatrix2D((160, 120), step, 1.02**step)
        image = cv2.convertScaleAbs(cv2.warpAffine(texture, warp, SIZE, flags=cv2.INTER_CUBIC), alpha=0.97**step)
        last = tracker.track(image, np.eye(3), None)
    first_indices, last_indices = find_matches(first, last).T
    expected = cv2.transform(first.pixels[None, first_indices] - 0.5, warp)[0] + 0.5
    assert len(first_indices) > 100
    assert np.quantile(np.linalg.norm(last.pixels[last_indices] - expected, axis=1), 0.9) < 0.2


def test_tracks_end_at_cut_and_blank_image_and_start_outside_mask():
    tracker = PatchTracker()
    first = tracker.track(make_texture(0), np.eye(3), None)
    assert len(find_matches(first, tracker.track(make_texture(1), np.eye(3), None))) < 0.1 * len(first.ids)
    assert len(tracker.track(np.zeros(SIZE[::-1], np.uint8), np.eye(3), None).ids) == 0
    mask = np.full(SIZE[::-1], 255, np.uint8)
    mask[:, :160] = 0
    assert tracker.track(make_texture(0), np.eye(3), mask).pixels[:, 0].min() > 160


def test_descriptors_merge_tracks_of_revisit_with_opposite_heading():
    images = [make_texture(0), make_texture(1), np.rot90(make_texture(0), 2).copy()]
    tracker = PatchTracker()
    tracks = {frame: tracker.track(image, np.eye(3), None) for frame, image in enumerate(images)}
    features = {frame: describe_tracks(images[frame], observations) for frame, observations in tracks.items()}
    linked = link_tracks(tracks, match_pairs(features, retrieve_pairs(features, tracks, 1)))
    first_indices, last_indices = find_matches(linked[0], linked[2]).T
    errors_px = np.abs(linked[0].pixels[first_indices] + linked[2].pixels[last_indices] - SIZE).max(axis=1)
    assert np.count_nonzero(errors_px < 2) > max(30, 0.8 * len(errors_px))
