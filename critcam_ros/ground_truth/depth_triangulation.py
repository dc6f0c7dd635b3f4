"""Estimate the median scene depth of each frame by triangulating SIFT matches under the ground-truth poses."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.correspondences import BearingPairs, SiftFeatures, intersect_rays, limit_image_size
from critcam_ros.ground_truth.depth_readers import interpolate_depths
from critcam_ros.ground_truth.poses import GroundTruth

_SAMPLE_INTERVAL_S = 0.3  # between the frames that are triangulated
_MAX_SAMPLE_COUNT = 2000
_SAMPLE_OFFSETS = (1, 2, 4, 8, 16, 32)  # from a sampled frame back to those that it is matched with
_MAX_SIDE_PX = 800
_MAX_FEATURE_COUNT = 1000
_MIN_POINT_COUNT = 20
_MIN_BASELINE_RATIO = 0.08
_POSE_TOLERANCE_RAD = math.radians(0.6)  # ground-truth poses are seldom more accurate at a frame's stamp
_MIN_INLIER_RATIO = 0.25
_MIN_RELIABLE_INLIER_RATIO = 0.6
_MIN_RELIABLE_PAIR_COUNT = 3


def triangulate_depths(images: Iterable[np.ndarray], truth: GroundTruth, times: np.ndarray, name: str) -> np.ndarray:
    """Return the (n,) median depths of the features, in the unit of `truth.centres`.

    Each sampled frame is matched with increasingly earlier ones until the baseline is long enough.

    Args:
        images: The n uint8 grey frames.
        truth: The poses and intrinsics; its depths are not read.
        times: (n,) seconds.
        name: The sequence's name, for the warning about an unreliable estimate.
    """
    interval_s = max(_SAMPLE_INTERVAL_S, np.ptp(times) / _MAX_SAMPLE_COUNT)
    history: deque[tuple[int, SiftFeatures]] = deque(maxlen=max(_SAMPLE_OFFSETS))
    sample_times: list[float] = []
    depths: list[float] = []
    inlier_ratios: list[float] = []
    for frame, image in enumerate(images):
        if np.isnan(truth.centres[frame, 0]):
            continue
        if history:
            previous, _ = history[-1]
            # Fast motion loses near points within a few frames, which would bias the depth upwards.
            has_baseline = depths and truth.compute_baseline(previous, frame) >= _MIN_BASELINE_RATIO * depths[-1]
            if abs(times[frame] - times[previous]) < (interval_s / 4 if has_baseline else interval_s):
                continue
        features = SiftFeatures.extract(*limit_image_size(image, truth.camera, _MAX_SIDE_PX), _MAX_FEATURE_COUNT)
        for earlier, earlier_features in [history[-offset] for offset in _SAMPLE_OFFSETS if offset <= len(history)]:
            matches = features.match(earlier_features)
            if len(matches[0]) < _MIN_POINT_COUNT:
                break
            if not truth.compute_baseline(frame, earlier):
                continue
            inlier_ratio, pair_depths = _triangulate_pair(matches, truth, frame, earlier)
            inlier_ratios.append(inlier_ratio)
            if pair_depths:
                sample_times += [times[frame], times[earlier]]
                depths += pair_depths
                break
        history.append((frame, features))
    _check_estimate(len(depths) // 2, np.median(inlier_ratios) if inlier_ratios else 1.0, name)
    depth_times = np.array(sample_times)
    return interpolate_depths(depth_times, _apply_median_filter(depth_times, np.array(depths)), times, "triangulation")


def _triangulate_pair(
    matches: BearingPairs, truth: GroundTruth, first: int, second: int
) -> tuple[float, list[float] | None]:
    """Return the inlier ratio, and the median depth in both frames or None if the pair does not determine them."""
    first_ranges, second_ranges, angles_rad, errors_rad = intersect_rays(
        *matches, *truth.compute_relative_pose(first, second)
    )
    # Noise puts distant points on either side of infinity; those behind the cameras must still count as distant.
    is_in_front = np.minimum(first_ranges, second_ranges) > 0
    is_inlier = (errors_rad < _POSE_TOLERANCE_RAD) & (is_in_front | (angles_rad < _POSE_TOLERANCE_RAD))
    if is_inlier.sum() < max(_MIN_POINT_COUNT, len(is_inlier) / 2):
        return is_inlier.mean(), None
    median_depths = [
        float(np.median(np.where(point_depths > 0, point_depths, np.inf)[is_inlier]))
        for point_depths in (first_ranges * matches[0][:, 2], second_ranges * matches[1][:, 2])
    ]
    has_baseline = truth.compute_baseline(first, second) >= _MIN_BASELINE_RATIO * max(median_depths)
    has_parallax = np.median(angles_rad[is_inlier]) >= _POSE_TOLERANCE_RAD
    return is_inlier.mean(), median_depths if has_baseline and has_parallax else None


def _check_estimate(pair_count: int, inlier_ratio: float, name: str) -> None:
    """Raise InputError if the triangulation failed, and warn if it is unreliable."""
    if inlier_ratio < _MIN_INLIER_RATIO:
        raise InputError(
            f"the poses do not fit the images ({inlier_ratio:.0%} inliers; expected at least {_MIN_INLIER_RATIO:.0%}): "
            "check --camera-offset, --time-offset and the calibration"
        )
    if not pair_count:
        raise InputError("no pair of frames has enough baseline to triangulate: give --scene-depth or --depth")
    if pair_count < _MIN_RELIABLE_PAIR_COUNT or inlier_ratio < _MIN_RELIABLE_INLIER_RATIO:
        message = "%s: the scene depth is unreliable: %d pairs were triangulated, and %.0f%% of matches fit the poses"
        logging.getLogger(__name__).warning(message, name, pair_count, 100 * inlier_ratio)


def _apply_median_filter(times: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.array([np.median(depths[np.abs(times - time) < 2.5 * _SAMPLE_INTERVAL_S]) for time in times])
