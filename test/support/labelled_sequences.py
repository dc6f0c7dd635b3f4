"""Labelled sequences with ground truth but without images."""

import numpy as np

from critcam_ros import Camera
from critcam_ros.ground_truth.poses import GroundTruth
from critcam_ros.ground_truth.sequence import LabelledSequence

CAMERA = Camera(100, 100, 100, 100, 50, 50)  # the view is one scene depth wide


def make_lateral_sequence(x_positions):
    """Return a sequence that translates along the image's x axis, at a scene depth of 1."""
    count = len(x_positions)
    truth = GroundTruth(CAMERA, np.outer(x_positions, [1, 0, 0]), np.tile(np.eye(3), (count, 1, 1)), np.ones(count))
    return LabelledSequence("lateral", "lateral", CAMERA, range(count), truth, list)
