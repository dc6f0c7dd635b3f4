"""Rotation matrices."""

from __future__ import annotations

import math

import cv2
import numpy as np

from critcam_ros.geometry.rotation_kernels import project_to_rotation

__all__ = ["compute_angle_deg", "from_vector", "project_to_rotation", "to_vector"]


def from_vector(vector: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation matrix of a (3,) axis-angle vector in radians."""
    return cv2.Rodrigues(np.asarray(vector, float))[0]


def to_vector(rotation: np.ndarray) -> np.ndarray:
    """Return the (3,) axis-angle vector, in radians, of a (3, 3) rotation matrix."""
    return cv2.Rodrigues(rotation)[0].ravel()


def compute_angle_deg(rotation: np.ndarray) -> float:
    """Return the angle of a (3, 3) rotation matrix, from 0 to 180 degrees."""
    trace = rotation.item(0, 0) + rotation.item(1, 1) + rotation.item(2, 2)
    return math.degrees(math.acos(min(1.0, max(-1.0, (trace - 1) / 2))))
