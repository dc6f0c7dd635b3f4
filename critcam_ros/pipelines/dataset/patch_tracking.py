"""Track corners through video: Lucas-Kanade from frame to frame, then an affine fit to each track's first patch.

The second step (Shi and Tomasi, "Good features to track") removes the drift of the first, and ends a track whose
appearance has changed, as at an occluding edge.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.frontend.epipolar_inliers import find_epipolar_inliers
from critcam_ros.pipelines.dataset.tracks import Observations

MAX_TRACK_COUNT = 450
MIN_CORNER_QUALITY = 0.001  # of the strongest corner's response; the minimum distance spreads the corners
MIN_CORNERNESS = 0.06  # determinant / trace^2 of the structure tensor; a patch on an edge slides along it
PATCH_RADIUS_PX = 6
FLOW_WINDOW_SIZE = (16, 16)
FLOW_MAX_LEVEL = 3
NORMALIZATION_WINDOW_SIZE = (41, 41)
ALIGNMENT_ITERATION_COUNT = 3
AFFINE_DAMPING = 0.15  # added to the diagonal of the Hessian for the linear part, relative to its mean
MIN_CORRELATION = 0.75
MAX_CORRECTION_PX = 2.5  # of the affine fit, from the position that the optical flow gives
RENEWAL_CORRELATION = 0.85  # below it, or beyond MAX_STRAIN, the current patch becomes the template
MAX_STRAIN = 1.6  # the factor by which a template may be stretched or compressed
MIN_PREDICTED_SURVIVAL_RATIO = 0.3  # below it the homography may be wrong, and the flow also starts from zero
MIN_TRUSTED_SURVIVAL_RATIO = 0.5  # after a cut, up to a third of the patches align by chance
MAX_EPIPOLAR_ERROR_PX = 2.0
MIN_EPIPOLAR_INLIER_COUNT = 15
MIN_EPIPOLAR_INLIER_RATIO = 0.5
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.05)
_PATCH_SIDE_PX = 2 * PATCH_RADIUS_PX + 1


def _make_grid(radius_px: int) -> np.ndarray:
    """Return the (3, n) homogeneous pixel offsets of a square patch, row by row."""
    y, x = np.mgrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1].reshape(2, -1)
    return np.array([x, y, np.ones_like(x)], np.float32)


_GRID = _make_grid(PATCH_RADIUS_PX)
_PADDED_GRID = _make_grid(PATCH_RADIUS_PX + 1)


class _Patches(NamedTuple):
    ids: np.ndarray  # (n,)
    warps: np.ndarray  # (n, 2, 3) from the offsets in the template to the last image
    templates: np.ndarray  # (n, pixels), with zero mean and unit norm
    solvers: np.ndarray  # (n, 6, pixels) from the residuals to the Gauss-Newton step of the warp

    def select(self, selection: np.ndarray) -> _Patches:
        return _Patches(*(array[selection] for array in self))


class PatchTracker:
    """Tracks through consecutive images. An image of another size ends all tracks."""

    def __init__(self) -> None:
        self._patches: _Patches | None = None
        self._flow_image = np.zeros((0, 0), np.uint8)
        self._next_id = 0

    def track(self, image: np.ndarray, homography: np.ndarray, mask: np.ndarray | None) -> Observations:
        """Return the continued and the new tracks in the next image.

        Args:
            image: (height, width) uint8.
            homography: (3, 3) predicted motion from the previous image, in image widths and heights.
            mask: (height, width) uint8, 0 where no track may start.
        """
        smoothed = cv2.GaussianBlur(image.astype(np.float32), (5, 5), 0.8)
        # Division by the local mean makes the optical flow invariant to exposure.
        flow_image = cv2.divide(
            cv2.add(image, (8,)), cv2.add(cv2.blur(image, NORMALIZATION_WINDOW_SIZE), (8,)), scale=110
        )
        ids = np.zeros(0, int)
        positions = np.zeros((0, 2), np.float32)
        retained = []
        if self._patches is not None and image.shape == self._flow_image.shape:
            patches, is_stale = _align_patches(self._predict_patches(self._patches, flow_image, homography), smoothed)
            if len(patches.ids) < MIN_PREDICTED_SURVIVAL_RATIO * len(self._patches.ids):
                unpredicted = _align_patches(self._predict_patches(self._patches, flow_image, np.eye(3)), smoothed)
                patches, is_stale = max((patches, is_stale), unpredicted, key=lambda entry: len(entry[1]))
            is_valid = _verify_survivors(self._patches, patches)
            retained = [patches.select(is_valid & ~is_stale)]
            ids = patches.ids[is_valid & is_stale]
            positions = patches.warps[is_valid & is_stale, :, 2]
        occupied = np.concatenate([positions, *(patches.warps[:, :, 2] for patches in retained)])
        corners = _detect_corners(image, occupied, mask)
        ids = np.concatenate([ids, self._next_id + np.arange(len(corners))])
        self._next_id += len(corners)
        created = _make_patches(ids, np.concatenate([positions, corners]), smoothed)
        patches = _Patches(*map(np.concatenate, zip(*retained, created, strict=True)))
        self._patches = patches if len(patches.ids) else None
        self._flow_image = flow_image
        return Observations(patches.ids, patches.warps[:, :, 2] + np.float32(0.5))

    def _predict_patches(self, patches: _Patches, flow_image: np.ndarray, homography: np.ndarray) -> _Patches:
        """Return the patches that stay in the image, moved by the homography and then by the optical flow."""
        height, width = flow_image.shape
        to_pixels = np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
        homography = to_pixels @ homography @ np.linalg.inv(to_pixels)
        warped = cv2.warpPerspective(self._flow_image, homography, (width, height), borderValue=(110,))
        # The centre of each patch and the ends of its two unit axes give the local affine approximation.
        axis_ends = patches.warps @ np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1]], np.float32)
        mapped = cv2.perspectiveTransform(np.ascontiguousarray(axis_ends.swapaxes(1, 2)), homography)
        centres = np.ascontiguousarray(mapped[:, 2])
        positions, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            warped,
            flow_image,
            centres,
            None,
            winSize=FLOW_WINDOW_SIZE,
            maxLevel=FLOW_MAX_LEVEL,
            criteria=_FLOW_CRITERIA,
        )
        warps = np.concatenate([(mapped[:, :2] - centres[:, None]).swapaxes(1, 2), positions[:, :, None]], axis=2)
        is_valid = (status[:, 0] > 0) & _is_inside(positions, flow_image.shape)
        return patches._replace(warps=warps).select(is_valid)


def _is_inside(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return ((positions >= PATCH_RADIUS_PX) & (positions < np.array(shape[::-1]) - 1 - PATCH_RADIUS_PX)).all(axis=1)


def _sample_patches(image: np.ndarray, warps: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the (n, pixels) patches under (n, 2, 3) warps, with zero mean and unit norm."""
    if not len(warps):
        return np.zeros((0, grid.shape[1]), np.float32)
    patches = cv2.remap(image, warps[:, 0] @ grid, warps[:, 1] @ grid, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches / (np.sqrt(np.einsum("np,np->n", patches, patches))[:, None] + np.float32(1e-3))


def _make_patches(ids: np.ndarray, positions: np.ndarray, image: np.ndarray) -> _Patches:
    """Return templates at those (n, 2) positions that are corners, with their inverse compositional solvers."""
    count = len(ids)
    warps = np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
    warps[:, :, 2] = positions
    padded = _sample_patches(image, warps, _PADDED_GRID).reshape(count, _PATCH_SIDE_PX + 2, _PATCH_SIDE_PX + 2)
    templates = padded[:, 1:-1, 1:-1].reshape(count, _GRID.shape[1])
    templates = templates - templates.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(templates, axis=1, keepdims=True) + np.float32(1e-6)
    templates /= norms
    differences = [padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]]
    gradients = np.stack(differences, axis=1).reshape(count, 2, 1, _GRID.shape[1]) / (2 * norms[:, :, None, None])
    jacobians = (gradients * _GRID).reshape(count, 6, _GRID.shape[1])
    # Gain and bias are projected out.
    jacobians -= jacobians.mean(axis=2, keepdims=True)
    jacobians -= jacobians @ templates[:, :, None] * templates[:, None]
    hessians = jacobians @ jacobians.swapaxes(1, 2)
    damping = np.einsum("nii->n", hessians)[:, None, None] * np.diag([1, 1, 0, 1, 1, 0]) * AFFINE_DAMPING / 4
    inverses = np.linalg.inv(hessians + damping + 1e-6 * np.eye(6)).astype(np.float32)
    structure_tensors = hessians[:, 2::3, 2::3]
    is_corner = np.linalg.det(structure_tensors) > MIN_CORNERNESS * np.einsum("nii->n", structure_tensors) ** 2
    return _Patches(ids, warps, templates, inverses @ jacobians).select(is_corner)


def _align_patches(patches: _Patches, image: np.ndarray) -> tuple[_Patches, np.ndarray]:
    """Return the patches that align with their templates, and the mask of those among them that need a new one."""
    warps = patches.warps
    for _ in range(ALIGNMENT_ITERATION_COUNT):
        residuals = _sample_patches(image, warps, _GRID) - patches.templates
        steps = (patches.solvers @ residuals[:, :, None]).reshape(-1, 2, 3)
        warps = warps - warps[:, :, :2] @ steps  # composition with the step's inverse, to first order
    correlations = np.einsum("np,np->n", _sample_patches(image, warps, _GRID), patches.templates)
    corrections_px = np.linalg.norm(warps[:, :, 2] - patches.warps[:, :, 2], axis=1)
    is_aligned = (correlations > MIN_CORRELATION) & (corrections_px < MAX_CORRECTION_PX)
    axis_lengths = np.linalg.norm(warps[:, :, :2], axis=1)
    is_strained = ((axis_lengths > MAX_STRAIN) | (axis_lengths < 1 / MAX_STRAIN)).any(axis=1)
    is_stale = is_strained | (correlations < RENEWAL_CORRELATION)
    return patches._replace(warps=warps).select(is_aligned), is_stale[is_aligned]


def _verify_survivors(previous: _Patches, current: _Patches) -> np.ndarray:
    """Return the mask of the `current` patches to keep: all if most have survived, else the epipolar inliers."""
    count = len(current.ids)
    if count >= MIN_TRUSTED_SURVIVAL_RATIO * len(previous.ids):
        return np.ones(count, bool)
    if count >= MIN_EPIPOLAR_INLIER_COUNT:
        first = previous.warps[np.isin(previous.ids, current.ids), :, 2]
        mask = find_epipolar_inliers(first, current.warps[:, :, 2].copy(), MAX_EPIPOLAR_ERROR_PX, 0.99, 300)
        if np.count_nonzero(mask) >= max(MIN_EPIPOLAR_INLIER_COUNT, MIN_EPIPOLAR_INLIER_RATIO * count):
            return mask
    return np.zeros(count, bool)


def _detect_corners(image: np.ndarray, occupied: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return (n, 2) corners away from the (m, 2) occupied positions, with n + m at most MAX_TRACK_COUNT."""
    missing_count = MAX_TRACK_COUNT - len(occupied)
    if missing_count < MAX_TRACK_COUNT // 10:
        return np.zeros((0, 2), np.float32)
    half_image = cv2.pyrDown(image)
    spacing_px = max(round(math.sqrt(half_image.size / MAX_TRACK_COUNT) / 2), 2)
    free_mask = np.full(half_image.shape, 255, np.uint8) if mask is None else mask[::2, ::2].copy()
    columns, rows = np.clip(occupied / 2, 0, np.array(half_image.shape[::-1]) - 1).astype(int).T
    free_mask[rows, columns] = 0
    kernel = np.ones((2 * spacing_px - 1,) * 2, np.uint8)
    free_mask = cv2.erode(free_mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    corners = cv2.goodFeaturesToTrack(half_image, missing_count, MIN_CORNER_QUALITY, spacing_px, mask=free_mask)
    return np.zeros((0, 2), np.float32) if corners is None else 2 * corners[:, 0]
