"""The rotation of a keyframe since the frame before it, from the gate's tracks. A rolling shutter skews by it."""

from __future__ import annotations

import numpy as np

from critcam_ros.frontend.alignment import MIN_MATCH_COUNT
from critcam_ros.geometry.rotations import project_to_rotation, to_vector
from critcam_ros.pose_graph.edge_scoring import EdgeCandidate

MAX_VIDEO_STEP_RAD = 0.25  # a larger step, as between photos, says nothing about the angular velocity


def estimate_angular_step(tracked_edge: EdgeCandidate) -> np.ndarray:
    """Return the (3,) rotation vector that best explains the last frame's optical flow; zero if it is unknown."""
    matches = tracked_edge.estimate.matches
    assert matches
    earlier_pixels = matches.first
    pixels = matches.second
    if matches.history:
        previous = matches.history[-1]
        corners, previous_indices, indices = np.intersect1d(
            previous.corner_indices, matches.corner_indices, return_indices=True
        )
        earlier_pixels = previous.second[previous_indices[corners >= 0]]
        pixels = pixels[indices[corners >= 0]]
    if len(pixels) < MIN_MATCH_COUNT:
        return np.zeros(3)
    camera = tracked_edge.cameras[1]
    step = to_vector(project_to_rotation(camera.unproject(pixels).T @ camera.unproject(earlier_pixels)))
    return step if np.linalg.norm(step) < MAX_VIDEO_STEP_RAD else np.zeros(3)
