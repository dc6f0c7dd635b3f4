"""Find what is fixed in the image or moves independently, by predicting each image from its neighbours in the model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from critcam_ros.frontend.view import View
from critcam_ros.pipelines.dataset.mapping import count_shared_tracks
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pose_graph.region_masks import MIN_EXPLAINED_FRACTION, SOURCE_VIEW_COUNT
from critcam_ros.pose_graph.view_synthesis import FixedRegionEstimator, ViewSynthesis, find_moving_pixels

MIN_SHARED_POINT_COUNT = 30


def find_ignored_regions(model: Model, views: Mapping[int, View]) -> dict[int, np.ndarray]:
    """Return a boolean mask at half the working size for each of the `views`, which are keyed by frame number."""
    frames = list(views)
    shared_counts = count_shared_tracks({frame: model.inliers[frame] for frame in frames})
    fixed_regions: dict[int, FixedRegionEstimator] = {}
    moving_masks = {}
    for index, frame in enumerate(frames):
        row = shared_counts[index]
        ranked = [
            frames[other]
            for count, other in sorted(zip(-row.data, row.indices, strict=True))
            if -count >= MIN_SHARED_POINT_COUNT
        ]
        camera_id = model.solution.cameras[frame].camera_id
        sources = [other for other in ranked if other != frame and model.solution.cameras[other].camera_id == camera_id]
        syntheses = [_synthesize_view(model, views, source, frame) for source in sources[:SOURCE_VIEW_COUNT]]
        fixed_region = fixed_regions.setdefault(camera_id, FixedRegionEstimator(views[frame]))
        for synthesis in syntheses:
            fixed_region.add(synthesis)
        reliable_count = sum(
            entry.compute_features()["explained_share"] > MIN_EXPLAINED_FRACTION for entry in syntheses
        )
        moving_masks[frame] = find_moving_pixels(syntheses) if reliable_count == SOURCE_VIEW_COUNT else False
    return {
        frame: fixed_regions[model.solution.cameras[frame].camera_id].get_mask() | moving_masks[frame]
        for frame in frames
    }


def _synthesize_view(model: Model, views: Mapping[int, View], source: int, target: int) -> ViewSynthesis:
    poses = model.solution.poses
    points = model.points[model.inliers[target].ids]
    source_bearings, target_bearings = (poses[frame] * points for frame in (source, target))
    source_bearings /= np.linalg.norm(source_bearings, axis=1, keepdims=True)
    target_bearings /= np.linalg.norm(target_bearings, axis=1, keepdims=True)
    relative_pose = poses[target] * poses[source].inverse()
    direction = relative_pose.translation / (np.linalg.norm(relative_pose.translation) + 1e-12)
    rotation = relative_pose.rotation.matrix()
    return ViewSynthesis(views[source], views[target], rotation, direction, (source_bearings, target_bearings))
