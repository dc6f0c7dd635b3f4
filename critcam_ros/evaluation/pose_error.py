"""The error of a solved trajectory against ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from critcam_ros.ground_truth.poses import GroundTruth
from critcam_ros.pose_graph.rotation_averaging import compute_rotation_errors_deg
from critcam_ros.pose_graph.trajectory import Pose


class PoseError(NamedTuple):
    rotation_deg: float  # median, after aligning the rotations independently of the positions
    relative_position_error: (
        float  # RMS after a similarity alignment, over the largest distance between two true centres
    )


def compute_pose_error(poses: Sequence[Pose], truth: GroundTruth) -> PoseError:
    """Return the error of the poses of one connected component. Frames without a true pose are skipped."""
    poses = [pose for pose in poses if np.isfinite(truth.centres[pose.frame]).all()]
    frames = [pose.frame for pose in poses]
    rotation_errors_deg = compute_rotation_errors_deg(
        np.array([pose.rotation.T for pose in poses]), truth.orientations[frames].transpose(0, 2, 1)
    )
    estimated_centres = np.array([pose.centre for pose in poses])
    estimated_centres = estimated_centres - estimated_centres.mean(axis=0)
    true_centres = truth.centres[frames] - truth.centres[frames].mean(axis=0)
    rotated = Rotation.align_vectors(true_centres, estimated_centres)[0].apply(estimated_centres)
    residuals = rotated * np.vdot(rotated, true_centres) / np.vdot(rotated, rotated) - true_centres
    rms_error = np.sqrt(np.vdot(residuals, residuals) / len(frames))
    return PoseError(float(np.median(rotation_errors_deg)), float(rms_error / pdist(true_centres).max()))
