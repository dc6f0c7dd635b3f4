"""Select the views, which are the frames that get features, and among them the skeleton that the mapper solves."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.tracks import Tracks, find_matches

MIN_VIEW_COUNT = 60
VIEWS_PER_EXPORTED_IMAGE = 2
MIN_VIEW_STEP = 0.02  # path length; frames that are closer are not distinct views
MAX_SKELETON_STRIDE = 3  # views
MIN_SKELETON_SIZE = 20
MIN_SHARED_TRACK_COUNT = 80  # between a skeleton view and the one before its predecessor


def select_views(scanned_frames: Frames, export_count: int | None) -> list[int]:
    """Return the frame number of the sharpest frame in each step of the path. Each photo is a view."""
    frames = {index: frame for index, frame in scanned_frames.items() if frame.sharpness or frame.is_photo}
    path_length = max((frame.motion.position for frame in frames.values()), default=0.0)
    min_count = max(MIN_VIEW_COUNT, VIEWS_PER_EXPORTED_IMAGE * (export_count or 0))

    def get_interval(index: int) -> float:
        return -1 - index if frames[index].is_photo else frames[index].motion.position // step

    step = min(max(path_length / min_count, MIN_VIEW_STEP), 1.0)
    while True:
        groups = groupby(frames, get_interval)
        views = [max(group, key=lambda index: frames[index].sharpness) for _, group in groups]
        if len(views) >= (export_count or 0) or step <= MIN_VIEW_STEP:
            return views
        step /= 2


def select_skeleton(tracks: Tracks, frames: Frames) -> list[int]:
    """Return every photo, and as few video views as keep MIN_SHARED_TRACK_COUNT tracks through any three."""
    views = list(tracks)
    max_stride = int(np.clip(len(views) // MIN_SKELETON_SIZE, 1, MAX_SKELETON_STRIDE))
    indices = [0]

    def can_reach(index: int) -> bool:
        if frames[views[index - 1]].is_photo or frames[views[index]].is_photo:
            return False
        anchor = views[indices[max(len(indices) - 2, 0)]]
        return len(find_matches(tracks[anchor], tracks[views[index]])) >= MIN_SHARED_TRACK_COUNT

    while indices[-1] < len(views) - 1:
        index = indices[-1] + 1
        while index < min(indices[-1] + max_stride, len(views) - 1) and can_reach(index + 1):
            index += 1
        indices.append(index)
    return [views[index] for index in indices]
