"""A scene of rectangular faces, and ray intersection with it. World coordinates are in metres, z up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from critcam_ros.geometry import rotations

NOMINAL_DEPTH_M = 10.0  # the approximate median scene depth of a rendered sequence
_SKY_DISTANCE_M = 60 * NOMINAL_DEPTH_M
_BOX_GRID_RADIUS = 2  # cells around the camera path that get a box

_Face = tuple[np.ndarray, np.ndarray]  # (3,) origin and (2, 3) edge vectors


@dataclass(frozen=True, eq=False)
class Scene:
    """A face is origin + a * edges[0] + b * edges[1] with a and b in [0, 1]. Its normal is edges[0] x edges[1]."""

    origins: np.ndarray  # (n, 3)
    edges: np.ndarray  # (n, 2, 3)
    is_sky: np.ndarray  # (n,)

    def find_front_faces(self, centre: np.ndarray, orientation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m,) indices of the front faces, and (m, 3, 3) homographies from unit rays to (a, b, 1) / range.

        The camera has the (3,) `centre` and the (3, 3) `orientation`, optical frame to world.
        """
        bases = np.concatenate([self.edges, (self.origins - centre)[:, None]], axis=1)
        face_indices = np.flatnonzero(np.linalg.det(bases) < -1e-6)
        return face_indices, np.linalg.inv(bases[face_indices].transpose(0, 2, 1)) @ orientation

    def compute_ranges(self, centre: np.ndarray, orientation: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """Return the (n,) ranges in metres along (n, 3) unit `rays` in the optical frame; NaN for the sky."""
        face_indices, homographies = self.find_front_faces(centre, orientation)
        a, b, inverse_ranges = homographies.transpose(1, 0, 2) @ rays.T
        is_hit = (np.minimum(a, b) >= 0) & (np.maximum(a, b) <= inverse_ranges)
        inverse_ranges = np.where(is_hit, inverse_ranges, 1e-9)
        is_sky = self.is_sky[face_indices[inverse_ranges.argmax(axis=0)]]
        return np.where(is_sky, np.nan, 1 / inverse_ranges.max(axis=0))


def build_scene(centres: np.ndarray, is_nadir: bool, relief: float, rng: np.random.Generator) -> Scene:
    """Return a skybox, a ground plane, and random boxes that do not intersect the (n, 3) camera `centres`.

    `relief` is the maximum box height in units of NOMINAL_DEPTH_M. A nadir camera gets a denser grid of boxes.
    """
    skybox = _make_box(np.array([*centres[0, :2], -1.0]), np.array([2, 2, 1]) * _SKY_DISTANCE_M, 0.0)
    faces = [(origin, edges[::-1]) for origin, edges in skybox]  # normals point inwards
    faces.append((np.array([*centres[0, :2] - _SKY_DISTANCE_M, 0]), np.eye(3)[:2] * 2 * _SKY_DISTANCE_M))
    spacing_m = (0.45 if is_nadir else 0.8) * NOMINAL_DEPTH_M
    for cell in _find_cells_near_path(centres, spacing_m) if relief else ():
        base_centre = np.array([*(cell + rng.uniform(-0.3, 0.3, 2)) * spacing_m, 0])
        size_m = np.array([*rng.uniform(0.3, 0.7, 2) * spacing_m, rng.uniform(0.3, 1) * relief * NOMINAL_DEPTH_M])
        clearance_m = np.hypot(*size_m[:2]) / 2 + 0.2 * NOMINAL_DEPTH_M
        is_near = np.linalg.norm(centres[:, :2] - base_centre[:2], axis=1) < clearance_m
        size_m[2] = min(size_m[2], 0.55 * centres[is_near, 2].min(initial=np.inf))
        faces += _make_box(base_centre, size_m, rng.uniform(0, np.pi))
    origins, edges = map(np.array, zip(*faces, strict=True))
    return Scene(origins, edges, np.arange(len(faces)) < len(skybox))


def _find_cells_near_path(centres: np.ndarray, spacing_m: float) -> np.ndarray:
    steps = slice(-_BOX_GRID_RADIUS, _BOX_GRID_RADIUS + 1)
    offsets = np.mgrid[steps, steps].reshape(2, -1).T
    path_cells = np.unique(np.round(centres[:, :2] / spacing_m), axis=0)
    return np.unique((path_cells[:, None] + offsets).reshape(-1, 2), axis=0)


def _make_box(base_centre: np.ndarray, size_m: np.ndarray, heading_rad: float) -> list[_Face]:
    """Return the four sides and the top, with outward normals."""
    x, y, z = rotations.from_vector(np.array([0, 0, heading_rad])).T * size_m[:, None]
    corner = base_centre - (x + y) / 2
    base_edges = [(corner, x), (corner + x, y), (corner + x + y, -x), (corner + y, -y)]
    return [(origin, np.array([edge, z])) for origin, edge in base_edges] + [(corner + z, np.array([x, y]))]
