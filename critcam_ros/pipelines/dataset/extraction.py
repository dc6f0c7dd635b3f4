"""The passes over the source that produce tracks: one for all views, and one for the gaps in a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import cKDTree

from critcam_ros.frontend.preprocessing import resize_mask
from critcam_ros.pipelines.dataset.alignment import convert_to_enu
from critcam_ros.pipelines.dataset.descriptors import (
    Features,
    describe_tracks,
    detect_features,
    link_tracks,
    match_pairs,
    retrieve_pairs,
)
from critcam_ros.pipelines.dataset.feature_images import get_max_pixel_count, make_grey_image
from critcam_ros.pipelines.dataset.frame_reader import FrameReader
from critcam_ros.pipelines.dataset.patch_tracking import PatchTracker
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.tracks import Tracks, count_track_ids, find_matches, merge_tracks

MAX_DESCRIBED_TRACK_RATIO = 0.45  # a view gets descriptors once fewer of its tracks are in the last described view
REVISIT_PAIR_COUNT = 3  # per described view
SEQUENTIAL_PAIR_COUNT = 3  # per frame with SIFT features, like the next two
RETRIEVED_PAIR_COUNT = 6
SPATIAL_PAIR_COUNT = 6
MIN_TRACK_EXTENT_PX = 1.5  # a track that moves less has no parallax, and may lie on the airframe or on text


class TrackExtractor:
    """Measures tracks in the frames of one source.

    Args:
        reader: The input.
        frames: The result of scanning it.
        mask: (height, width) uint8, 0 where no feature may lie, at any size of the images' aspect ratio.
    """

    def __init__(self, reader: FrameReader, frames: Frames, mask: np.ndarray | None) -> None:
        self._reader = reader
        self._frames = frames
        self._mask = mask

    def extract_tracks(self, views: Sequence[int]) -> Tracks:
        """Return patch tracks through the video frames among `views`, and SIFT tracks through the photos."""
        photos = [view for view in views if self._frames[view].is_photo]
        video_views = [view for view in views if not self._frames[view].is_photo]
        return merge_tracks([self.track_patches(video_views), self.match_features(photos)])

    def track_patches(self, views: Sequence[int]) -> Tracks:
        """Return the tracks through these frames, merged where descriptors show that they are the same point."""
        tracker = PatchTracker()
        tracks: Tracks = {}
        features: dict[int, Features] = {}
        for view, image, mask in self._read_images(views, "tracking"):
            homography = self._predict_motion(next(reversed(tracks)), view) if tracks else np.eye(3)
            observations = tracks[view] = tracker.track(image, homography, mask)
            described_count = len(find_matches(tracks[next(reversed(features))], observations)) if features else 0
            if described_count < MAX_DESCRIBED_TRACK_RATIO * len(observations.ids):
                features[view] = describe_tracks(image, observations)
        links = match_pairs(features, retrieve_pairs(features, tracks, REVISIT_PAIR_COUNT))
        return _remove_stationary_tracks(link_tracks(tracks, links))

    def match_features(self, views: Sequence[int]) -> Tracks:
        """Return SIFT tracks. A frame is matched with its successors, and with the most similar and nearest frames."""
        features: dict[int, Features] = {}
        feature_count = 0
        for view, image, mask in self._read_images(views, "detecting features"):
            features[view] = detect_features(image, mask, feature_count)
            feature_count += len(features[view].descriptors)
        tracks = {view: entry.observations for view, entry in features.items()}
        pairs = {
            (view, other)
            for index, view in enumerate(views)
            for other in views[index + 1 : index + 1 + SEQUENTIAL_PAIR_COUNT]
        }
        pairs |= retrieve_pairs(features, tracks, RETRIEVED_PAIR_COUNT) | self._find_spatial_pairs(views)
        return _remove_stationary_tracks(link_tracks(tracks, match_pairs(features, pairs)))

    def _read_images(self, views: Sequence[int], title: str) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
        for frame in self._reader.read_frames(views, title):
            assert frame.image
            is_photo = self._frames[frame.index].is_photo
            pixels = None if is_photo else frame.pixels  # the luma of a video costs no colour conversion
            if pixels is None or pixels.shape[1::-1] != frame.image.size:
                pixels = frame.image.decode()
            image = make_grey_image(pixels, get_max_pixel_count(is_photo))
            yield frame.index, image, None if self._mask is None else resize_mask(self._mask, image.shape[::-1])

    def _predict_motion(self, first: int, second: int) -> np.ndarray:
        """Return the product of the gate's homographies from frame `first` to frame `second`."""
        homography = np.eye(3)
        for index in range(first + 1, second + 1):
            if index in self._frames:
                homography = self._frames[index].motion.homography @ homography
                homography /= np.linalg.norm(homography)
        return homography if np.linalg.cond(homography) < 1e3 else np.eye(3)

    def _find_spatial_pairs(self, views: Sequence[int]) -> set[tuple[int, int]]:
        fixes = {view: fix for view in views if (fix := self._frames[view].fix)}
        if len(fixes) < 2:
            return set()
        positions = convert_to_enu(list(fixes.values()), next(iter(fixes.values())))[:, :2]
        _, neighbour_indices = cKDTree(positions).query(positions, min(SPATIAL_PAIR_COUNT + 1, len(fixes)))
        tagged = np.array(list(fixes))
        rows = zip(fixes, tagged[neighbour_indices].tolist(), strict=True)
        return {(min(view, other), max(view, other)) for view, others in rows for other in others if other != view}


def _remove_stationary_tracks(tracks: Tracks) -> Tracks:
    """Return the tracks that move in the image, which also drops those of one observation."""
    first_pixels = np.zeros((count_track_ids(tracks), 2), np.float32)
    for ids, pixels in reversed(tracks.values()):
        first_pixels[ids] = pixels
    has_moved = np.zeros(len(first_pixels), bool)
    for ids, pixels in tracks.values():
        has_moved[ids] |= np.linalg.norm(pixels - first_pixels[ids], axis=1) > MIN_TRACK_EXTENT_PX
    return {frame: observations.select(has_moved[observations.ids]) for frame, observations in tracks.items()}
