"""Estimate the vertical of a model from its cameras and its points, without a sensor."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

LEVEL_PATH_WEIGHT = 0.1  # relative to level x axes
TIE_BREAK_WEIGHT = 0.01  # of level ground or else a level view; it decides the roll about a straight sideways path
MIN_UPRIGHT_COSINE = 0.5
MAX_NADIR_DEPTH_RATIO = 2.0  # of the 90th to the 10th percentile; a climb close to a wall also stays below it
PLANE_TRIAL_COUNT = 300
PLANE_SAMPLE_COUNT = 1000
MAX_PLANE_DISTANCE_RATIO = 0.01  # of a point's distance from its camera
MIN_PLANE_INLIER_RATIO = 0.2
MAX_GROUND_ROLL_DEG = 15.0
GROUND_PITCH_RANGE_DEG = (-10.0, 65.0)  # of the view below a plane's horizon; at a steeper angle it may be a wall


def estimate_upright_rotation(centres: np.ndarray, orientations: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation that levels the cameras' x axes, then their path, then the ground or their views.

    Args:
        centres: (n, 3) camera centres.
        orientations: (n, 3, 3) rotations from each camera to the model.
        points: (m, 3) points of the model; NaN rows are ignored.
    """
    x_axes, y_axes, z_axes = orientations.transpose(2, 0, 1)
    offsets = centres - centres.mean(axis=0)
    normal = _find_ground_normal(centres, orientations, points)
    tie_break_costs = z_axes.T @ z_axes / len(centres) if normal is None else np.eye(3) - np.outer(normal, normal)
    costs = x_axes.T @ x_axes / len(centres) + TIE_BREAK_WEIGHT * tie_break_costs
    up = np.linalg.eigh(costs + LEVEL_PATH_WEIGHT * offsets.T @ offsets / (offsets**2).sum())[1][:, 0]
    mean_down = y_axes.mean(axis=0)
    is_climb_or_nadir = np.linalg.norm(mean_down) > MIN_UPRIGHT_COSINE > abs(up @ mean_down)
    if is_climb_or_nadir and not _is_shallow_scene((points - centres.mean(axis=0)) @ z_axes.mean(axis=0)):
        up = np.linalg.eigh(costs)[1][:, 0]
    up = up if is_upright(orientations, up) else -up
    east = np.linalg.svd(up[None])[2][1]
    return np.array([east, np.cross(up, east), up])


def is_upright(orientations: np.ndarray, up: np.ndarray) -> bool:
    """Return whether cameras with these (n, 3, 3) orientations are upright or look down, for the (3,) vertical."""
    return bool(up @ (orientations[:, :, 1] + orientations[:, :, 2] / 2).mean(axis=0) < 0)


def _is_shallow_scene(depths: np.ndarray) -> bool:
    """Return whether the (m,) `depths` vary as little as the ground's in a nadir view. NaN values are ignored."""
    depths = depths[np.isfinite(depths)]
    return bool(len(depths) and np.quantile(depths, 0.9) < MAX_NADIR_DEPTH_RATIO * np.quantile(depths, 0.1))


def _find_ground_normal(centres: np.ndarray, orientations: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """Return the (3,) normal of the plane with the most points that the cameras see as they would see the ground."""
    points = points[np.isfinite(points[:, 0])]
    if len(points) < 3:
        return None
    rng = np.random.default_rng(0)
    samples = rng.choice(points, PLANE_SAMPLE_COUNT)
    first, second, third = rng.choice(points, (3, PLANE_TRIAL_COUNT))
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-100
    normals *= np.sign(np.einsum("ni,ni->n", normals, centres.mean(axis=0) - first))[:, None]  # towards the cameras
    right, down, forward = np.median(np.einsum("ni,cij->jcn", normals, orientations[:: len(centres) // 50 + 1]), axis=1)
    pitches_deg = np.degrees(np.arctan2(-forward, -down))
    is_ground = np.abs(right) < np.sin(np.radians(MAX_GROUND_ROLL_DEG))
    is_ground &= (pitches_deg > GROUND_PITCH_RANGE_DEG[0]) & (pitches_deg < GROUND_PITCH_RANGE_DEG[1])
    is_ground &= normals.any(axis=1)  # a repeated point defines no plane
    distances = np.abs(samples @ normals.T - np.einsum("ni,ni->n", normals, first))
    ranges = cKDTree(centres).query(samples)[0]
    inlier_ratios = (distances < MAX_PLANE_DISTANCE_RATIO * ranges[:, None]).mean(axis=0) * is_ground
    return normals[inlier_ratios.argmax()] if inlier_ratios.max() >= MIN_PLANE_INLIER_RATIO else None
