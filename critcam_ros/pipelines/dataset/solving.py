"""Search for a complete model: try both mappers, and return to the source for tracks where the model has gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from critcam_ros.pipelines.dataset.extraction import TrackExtractor
from critcam_ros.pipelines.dataset.mapping import MIN_PAIR_MATCH_COUNT, count_shared_tracks
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.skeleton_solver import solve_model
from critcam_ros.pipelines.dataset.tracks import Tracks, find_matches, merge_tracks
from critcam_ros.pipelines.dataset.view_selection import select_skeleton
from critcam_ros.pipelines.progress import show_progress

MIN_COMPLETE_RATIO = 0.97  # of the views; a model with as many and no conflict ends the search
CONFLICT_COST = 5  # views, when models are compared
MIN_GAP_TRACK_COUNT = 40  # three consecutive views that share fewer tracks are a gap
GAP_MARGIN = 3  # views on either side of a gap
MAX_ADDED_FRAME_COUNT = 3  # between two views
ANCHOR_STRIDE = 3  # skeleton views; these get SIFT features too, so that separate parts can be linked anywhere


def solve_tracks(tracks: Tracks, frames: Frames, seed: int) -> Model | None:
    """Return the incremental mapper's model if it is complete, else the better of it and the global mapper's.

    Views that no tracks link to the others do not count, as no mapper can register them.
    """
    labels = connected_components(count_shared_tracks(tracks) >= MIN_PAIR_MATCH_COUNT, directed=False)[1]
    linked_count = int(np.bincount(labels).max())
    models: list[Model | None] = []
    for is_incremental in show_progress((True, False), "mapping", unit="mapper"):
        models.append(solve_model(tracks, frames, seed, is_incremental))
        if is_complete(models[-1], frames, linked_count):
            break
    return select_best_model(models, frames)


def is_complete(model: Model | None, frames: Frames, view_count: int) -> bool:
    """Return whether nearly `view_count` views have a pose, and no pose contradicts the gate."""
    if model is None:
        return False
    return len(model.inliers) >= MIN_COMPLETE_RATIO * view_count and not model.find_rotation_conflicts(frames)


def select_best_model(models: Sequence[Model | None], frames: Frames) -> Model | None:
    """Return the model with the largest fraction of its views, less CONFLICT_COST for each conflict with the gate."""

    def compute_score(model: Model) -> float:
        return (len(model.inliers) - CONFLICT_COST * len(model.find_rotation_conflicts(frames))) / len(model.views)

    return max(filter(None, models), key=compute_score, default=None)


def add_gap_tracks(tracks: Tracks, model: Model | None, frames: Frames, extractor: TrackExtractor) -> Tracks:
    """Return the tracks with further ones from the source: through more frames at each gap, and by SIFT across it."""
    views = list(tracks)
    is_gap = np.zeros(len(views), bool)
    is_gap[1:-1] = [
        len(find_matches(tracks[a], tracks[b])) < MIN_GAP_TRACK_COUNT for a, b in zip(views, views[2:], strict=False)
    ]
    if model:
        is_gap[1:] |= np.diff([view in model.inliers for view in views])
        is_gap |= np.isin(views, model.find_rotation_conflicts(frames))
    is_near_gap = np.convolve(is_gap, np.ones(2 * GAP_MARGIN + 1))[GAP_MARGIN:-GAP_MARGIN] > 0
    gap_views = [
        view for view, is_near in zip(views, is_near_gap, strict=True) if is_near and not frames[view].is_photo
    ]
    dense_views = set(gap_views)
    for first, second, is_near in zip(views, views[1:], is_near_gap[:-1] & is_near_gap[1:], strict=False):
        between = np.linspace(first, second, MAX_ADDED_FRAME_COUNT + 2).round().astype(int).tolist() if is_near else []
        dense_views.update(index for index in between if index in frames and not frames[index].is_photo)
    anchors = [view for view in views if frames[view].is_photo] + select_skeleton(tracks, frames)[::ANCHOR_STRIDE]
    patch_tracks = extractor.track_patches(sorted(dense_views))
    return merge_tracks([tracks, patch_tracks, extractor.match_features(sorted({*gap_views, *anchors}))])
