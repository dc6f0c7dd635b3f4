"""Link tracks by SIFT descriptors: between photos, across gaps in a video, and where the camera revisits a place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from critcam_ros.frontend.epipolar_inliers import find_epipolar_inliers
from critcam_ros.pipelines.dataset.tracks import Observations, Tracks, count_track_ids, find_matches
from critcam_ros.pipelines.progress import show_progress

MAX_KEYPOINT_COUNT = 3000
CONTRAST_THRESHOLD = 0.015  # OpenCV's default of 0.04 leaves too few keypoints on grass, sand or walls
CORNER_KEYPOINT_SIZE_PX = 4.0  # the descriptor covers six times this
CORNER_BLUR_SIGMA_PX = 1.6
ORIENTATION_SIGMA_PX = 5.0
MAX_DISTANCE_RATIO = 0.82  # of the nearest descriptor to the second nearest
MAX_EPIPOLAR_ERROR = 0.003  # as a fraction of the image width; it allows for an unknown distortion
MIN_INLIER_COUNT = 20
MIN_INLIER_RATIO = 0.35
MAX_LINKED_TRACK_COUNT = 30  # two frames that share more tracks are not matched
VOCABULARY_SIZE = 24
VOCABULARY_SAMPLE_COUNT = 5000
VOCABULARY_ITERATION_COUNT = 5


class Features(NamedTuple):
    observations: Observations
    descriptors: np.ndarray  # (n, 128) uint8 SIFT


def detect_features(image: np.ndarray, mask: np.ndarray | None, first_id: int) -> Features:
    """Return the SIFT features of a (height, width) uint8 image, each as a new track, with ids from `first_id`."""
    sift = cv2.SIFT_create(MAX_KEYPOINT_COUNT, contrastThreshold=CONTRAST_THRESHOLD)  # type: ignore[attr-defined]
    keypoints, descriptors = sift.detectAndCompute(image, mask)
    # OpenCV's doubling of the image shifts the keypoints by a quarter of a pixel, which leaves 0.25 to COLMAP's origin.
    pixels = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2) + np.float32(0.25)
    return Features(Observations(first_id + np.arange(len(pixels)), pixels), _convert_descriptors(descriptors))


def describe_tracks(image: np.ndarray, observations: Observations) -> Features:
    """Return descriptors of one scale at tracked corners. They cost a tenth of `detect_features`."""
    half_image = cv2.pyrDown(image)
    smoothed = cv2.GaussianBlur(half_image.astype(np.float32), (0, 0), ORIENTATION_SIGMA_PX / 2)
    columns, rows = np.clip(observations.pixels / 2, 1, np.array(smoothed.shape[::-1]) - 2).astype(int).T
    x_gradients = smoothed[rows, columns + 1] - smoothed[rows, columns - 1]
    y_gradients = smoothed[rows + 1, columns] - smoothed[rows - 1, columns]
    angles_deg = np.degrees(np.arctan2(y_gradients, x_gradients)) % 360
    rows_of_values = np.column_stack([(observations.pixels - 0.5) / 2, angles_deg]).tolist()
    keypoints = [cv2.KeyPoint(x, y, CORNER_KEYPOINT_SIZE_PX / 2, angle_deg) for x, y, angle_deg in rows_of_values]
    sift = cv2.SIFT_create(nOctaveLayers=1, sigma=CORNER_BLUR_SIGMA_PX / 2)  # type: ignore[attr-defined]
    _, descriptors = sift.compute(half_image, keypoints)
    return Features(observations, _convert_descriptors(descriptors))


def retrieve_pairs(features: Mapping[int, Features], tracks: Tracks, count: int) -> set[tuple[int, int]]:
    """Return each frame with the `count` frames that look most similar (VLAD) and share few of its tracks."""
    frames = [frame for frame, entry in features.items() if len(entry.descriptors) >= VOCABULARY_SIZE]
    if not frames:
        return set()
    vocabulary = _train_vocabulary([features[frame].descriptors for frame in frames])
    signatures = np.array([_aggregate_descriptors(features[frame].descriptors, vocabulary) for frame in frames])
    signatures = _normalize(signatures - signatures.mean(axis=0))
    pairs = set()
    for frame, signature in zip(frames, signatures, strict=True):
        candidates = (frames[index] for index in np.argsort(-(signatures @ signature)) if frames[index] != frame)
        unlinked = (
            other for other in candidates if len(find_matches(tracks[frame], tracks[other])) <= MAX_LINKED_TRACK_COUNT
        )
        pairs |= {(min(frame, other), max(frame, other)) for _, other in zip(range(count), unlinked, strict=False)}
    return pairs


def match_pairs(features: Mapping[int, Features], pairs: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Yield the (n, 2) ids of the matching tracks of each pair of frames that has an epipolar geometry."""
    for pair in show_progress(sorted(pairs), "matching", unit="pair"):
        first, second = (features[frame] for frame in pair)
        if min(len(first.descriptors), len(second.descriptors)) < MIN_INLIER_COUNT:
            continue
        first_indices, second_indices = _match_descriptors(first.descriptors, second.descriptors)
        first_ids, first_pixels = first.observations.select(first_indices)
        second_ids, second_pixels = second.observations.select(second_indices)
        if len(first_ids) < MIN_INLIER_COUNT:
            continue
        max_error_px = MAX_EPIPOLAR_ERROR * float(first.observations.pixels.max())
        mask = find_epipolar_inliers(first_pixels, second_pixels, max(max_error_px, 1.5), 0.99, 1000)
        if np.count_nonzero(mask) >= max(MIN_INLIER_COUNT, MIN_INLIER_RATIO * len(mask)):
            yield np.column_stack([first_ids, second_ids])[mask]


def link_tracks(tracks: Tracks, links: Iterable[np.ndarray]) -> Tracks:
    """Return the tracks with those merged that the (n, 2) arrays of ids link. A frame keeps one observation of each."""
    first_ids, second_ids = np.concatenate([np.zeros((0, 2), int), *links]).T
    id_count = count_track_ids(tracks)
    graph = sparse.coo_matrix((np.ones(len(first_ids), bool), (first_ids, second_ids)), (id_count, id_count))
    labels = connected_components(graph, directed=False)[1]
    linked = {}
    for frame, (ids, pixels) in tracks.items():
        unique_ids, indices = np.unique(labels[ids], return_index=True)
        linked[frame] = Observations(unique_ids, pixels[indices])
    return linked


def _convert_descriptors(descriptors: np.ndarray | None) -> np.ndarray:
    return np.zeros((0, 128), np.uint8) if descriptors is None else descriptors.astype(np.uint8)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def _convert_to_root_sift(descriptors: np.ndarray) -> np.ndarray:
    return _normalize(np.sqrt(descriptors, dtype=np.float32))


def _match_descriptors(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the mutual nearest neighbours that pass the ratio test."""
    similarities = _convert_to_root_sift(first) @ _convert_to_root_sift(second).T
    rows = np.arange(len(first))
    columns = similarities.argmax(axis=1)
    best = similarities[rows, columns]
    is_mutual = best >= similarities.max(axis=0)[columns]
    similarities[rows, columns] = -1
    is_distinct = 1 - best < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
    return rows[is_mutual & is_distinct], columns[is_mutual & is_distinct]


def _sum_by_word(vectors: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    words = (vectors @ vocabulary.T).argmax(axis=1)
    return np.eye(len(vocabulary), dtype=np.float32)[words].T @ vectors


def _train_vocabulary(descriptor_sets: list[np.ndarray]) -> np.ndarray:
    """Return (VOCABULARY_SIZE, 128) unit vectors, by spherical k-means."""
    stride = sum(map(len, descriptor_sets)) // VOCABULARY_SAMPLE_COUNT + 1
    samples = _convert_to_root_sift(np.concatenate([descriptors[::stride] for descriptors in descriptor_sets]))
    vocabulary = samples[np.linspace(0, len(samples) - 1, VOCABULARY_SIZE).astype(int)]
    for _ in range(VOCABULARY_ITERATION_COUNT):
        vocabulary = _normalize(_sum_by_word(samples, vocabulary))
    return vocabulary


def _aggregate_descriptors(descriptors: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    """Return the VLAD vector: for each word, the direction in which its descriptors deviate from it."""
    sums = _sum_by_word(_convert_to_root_sift(descriptors), vocabulary)
    return _normalize(sums - (sums * vocabulary).sum(axis=1, keepdims=True) * vocabulary).ravel()
