"""The ground-truth pose and scene depth of each frame, and the pair labels that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO, MIN_GOOD_RATIO
from critcam_ros.geometry import rotations
from critcam_ros.string_enum import StringEnum

MIN_PAIR_OVERLAP = 0.6
_OVERLAP_GRID_SIZE = 24  # cells per side
_DRAWS_PER_PAIR = 30

LabelledPair = tuple[int, int, str]  # two frame indices and a Label


class Label(StringEnum):
    """The true class of a pair. `critical` covers the verdicts `short_baseline`, `rotation` and `static`."""

    CRITICAL = "critical"
    GOOD = "good"


def make_pixel_grid(camera: Camera, grid_size: int) -> np.ndarray:
    """Return the (grid_size * grid_size, 2) cell centres of a uniform grid over the image, in pixels."""
    fractions = (np.arange(grid_size) + 0.5) / grid_size
    return np.dstack(np.meshgrid(fractions * camera.width, fractions * camera.height)).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true intrinsics, and each frame's pose and median scene depth. A value that was not measured is NaN.

    The parameters `first` and `second` of the methods are frame indices.
    """

    camera: Camera
    centres: np.ndarray  # (n, 3), in the world frame
    orientations: np.ndarray  # (n, 3, 3), optical frame to world
    depths: np.ndarray  # (n,), in the unit of `centres`

    @classmethod
    def from_pure_rotation(cls, camera: Camera, frame_count: int) -> GroundTruth:
        """Return the ground truth of a panorama: zero baselines and unknown rotations."""
        return cls(camera, np.zeros((frame_count, 3)), np.full((frame_count, 3, 3), np.nan), np.ones(frame_count))

    def compute_baseline(self, first: int, second: int) -> float:
        """Return the distance between the two camera centres."""
        return math.dist(self.centres[first], self.centres[second])

    def compute_baseline_ratio(self, first: int, second: int) -> float:
        """Return the baseline divided by the mean of the two scene depths."""
        return float(2 * self.compute_baseline(first, second) / (self.depths[first] + self.depths[second]))

    def compute_relative_pose(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3, 3) R and (3,) t of x2 = R x1 + t."""
        world_to_second = self.orientations[second].T
        rotation = world_to_second @ self.orientations[first]
        translation = world_to_second @ (self.centres[first] - self.centres[second])
        return rotation, translation

    def compute_rotation_deg(self, first: int, second: int) -> float:
        """Return the angle of the relative rotation."""
        rotation = self.compute_relative_pose(first, second)[0]
        return rotations.compute_angle_deg(rotation) if np.isfinite(rotation).all() else math.nan

    def compute_label(self, first: int, second: int) -> Label | None:
        """Return the label that holds at the depths of both frames, or None if either verdict is correct."""
        ratios = self.compute_baseline(first, second) / self.depths[[first, second]]
        if (ratios <= MAX_CRITICAL_RATIO).all():
            return Label.CRITICAL
        return Label.GOOD if (ratios >= MIN_GOOD_RATIO).all() else None

    def compute_overlap(self, first: int, second: int) -> float:
        """Return the fraction of the first view that is visible in the second.

        The scene is modelled as a fronto-parallel plane at the median depth of the first frame.
        """
        rotation, translation = self.compute_relative_pose(first, second)
        points = self._plane_points @ rotation.T + translation / self.depths[first]
        if np.isnan(points).any():
            return math.nan
        lower, upper = self._image_bounds
        lateral = points[:, :2]
        axial = points[:, 2:]
        return float(np.mean(np.all((lower * axial <= lateral) & (lateral <= upper * axial), axis=1)))

    def sample_pairs(self, count_per_label: int, seed: int = 0) -> list[LabelledPair]:
        """Return up to `count_per_label` sorted pairs of each label that overlap in both directions.

        The gaps between the frames are log-uniform, from one frame to the whole sequence.
        """
        rng = np.random.default_rng(seed)
        frame_count = len(self.depths)
        pairs_by_label: dict[Label, set[tuple[int, int]]] = {label: set() for label in Label}
        for _ in range(_DRAWS_PER_PAIR * count_per_label if frame_count > 1 else 0):
            gap = int(frame_count ** rng.random())
            first = int(rng.integers(frame_count - gap))
            second = first + gap
            label = self.compute_label(first, second)
            if label is None or len(pairs_by_label[label]) >= count_per_label:
                continue
            if min(self.compute_overlap(first, second), self.compute_overlap(second, first)) >= MIN_PAIR_OVERLAP:
                pairs_by_label[label].add((first, second))
        return sorted((*pair, label) for label, pairs in pairs_by_label.items() for pair in pairs)

    @cached_property
    def _plane_points(self) -> np.ndarray:
        """The (n, 3) intersections of a pixel grid's rays with the plane z = 1."""
        bearings = self.camera.unproject(make_pixel_grid(self.camera, _OVERLAP_GRID_SIZE))
        bearings = bearings[bearings[:, 2] > 0.1]  # the peripheral rays of a fisheye do not intersect the plane
        return bearings / bearings[:, 2:]

    @cached_property
    def _image_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper (x, y) bounds of the image on the plane z = 1."""
        lower = self._plane_points[:, :2].min(axis=0)
        upper = self._plane_points[:, :2].max(axis=0)
        half_cell = (upper - lower) / (_OVERLAP_GRID_SIZE - 1) / 2
        return lower - half_cell, upper + half_cell
