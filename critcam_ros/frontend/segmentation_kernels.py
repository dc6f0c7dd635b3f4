# cython: infer_types=True
"""The loops of `motion_segmentation`, which documents their arguments. Masks are C-contiguous bool arrays."""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        POSE_SIZE,
        SOURCE_DIGEST,
        LeastSquares,
        QuantileSelector,
        Vector3,
        Vectors,
        Workspace,
        add_outer,
        compute_robust_weight,
        cross,
        dot,
        fabs,
        find_nearest_rotation,
        get_axis,
        make_diagonal,
        norm,
        read_intp,
        read_uint8,
        reject,
        scale,
        select_quantile,
        sqrt,
        square,
        squared_norm,
        subtract,
        transform_transposed,
        write_float64,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MAX_FAR_INVERSE_DEPTH_FRACTION = 0.12  # of the 90th percentile: the sky and the horizon lie below it
MIN_AXIAL_COSINE = cython.declare(cython.double, 0.7)
MIN_HISTORY_POINT_COUNT = cython.declare(cython.int, 10)
MAX_HISTORY_RESIDUAL_SIGMAS = cython.declare(cython.double, 7.0)
MAX_HISTORY_DRIFT = cython.declare(cython.double, 0.02)  # of the parallax
DAMPING = cython.declare(cython.double, 1e-9)


def convert_to_axial(inverse_distance_array: np.ndarray, bearing_array: np.ndarray) -> np.ndarray:
    """Return the (n,) inverse depths along the optical axis, from inverse distances along (n, 3) unit bearings."""
    count = len(inverse_distance_array)
    workspace = Workspace()
    inverse_distances = workspace.read_values(inverse_distance_array, count)
    bearings = workspace.read_vectors(bearing_array, count)
    result = np.empty(count)
    inverse_depths = write_float64(result, count)
    for index in range(count):
        inverse_depths[index] = inverse_distances[index] / max(bearings[index].z, MIN_AXIAL_COSINE)
    return result


def remove_negative_bias(inverse_depth_array: np.ndarray, static_mask: object) -> np.ndarray:
    """Shift the farthest static points to infinity if they lie beyond it, where a wrong focal length puts them."""
    count = len(inverse_depth_array)
    workspace = Workspace()
    static_count: cython.Py_ssize_t = 0
    static_inverse_depths = workspace.read_selected(inverse_depth_array, static_mask, cython.address(static_count))
    bias = min(select_quantile(static_inverse_depths, static_count, 0.1), 0.0)
    inverse_depths = workspace.read_values(inverse_depth_array, count)
    result = np.empty(count)
    unbiased = write_float64(result, count)
    for index in range(count):
        unbiased[index] = max(inverse_depths[index] - bias, 0.0)
    return result


def find_scene_median(inverse_depth_array: np.ndarray, static_mask: object) -> float:
    """Return the median of the static points' non-negative inverse depths, without those of the far background."""
    workspace = Workspace()
    count: cython.Py_ssize_t = 0
    inverse_depths = workspace.read_selected(inverse_depth_array, static_mask, cython.address(count))
    min_inverse_depth: cython.double = MAX_FAR_INVERSE_DEPTH_FRACTION * select_quantile(inverse_depths, count, 0.9)
    scene_count: cython.Py_ssize_t = 0
    for index in range(count):
        inverse_depths[scene_count] = inverse_depths[index]
        scene_count += inverse_depths[index] >= min_inverse_depth
    return select_quantile(inverse_depths, scene_count, 0.5)


def gather_history(corner_indices: np.ndarray, corner_count: cython.Py_ssize_t, history: list) -> np.ndarray:
    """Return the (k, n, 3) bearings of the (n,) corners in earlier frames, zero where one was not tracked.

    `history` has each frame's (m,) corner indices and (m, 3) bearings. A point that is no corner has the index -1.
    """
    count = len(corner_indices)
    indices = read_intp(corner_indices, count)
    workspace = Workspace()
    result = np.zeros((len(history), count, 3))
    gathered = cython.cast(Vectors, write_float64(result, 3 * count * len(history)))
    for earlier_corner_indices, earlier_bearings in history:
        earlier_count = len(earlier_corner_indices)
        earlier_indices = read_intp(earlier_corner_indices, earlier_count)
        bearings = workspace.read_vectors(earlier_bearings, earlier_count)
        by_corner = workspace.allocate_vectors(corner_count)
        for row in range(earlier_count):
            if 0 <= earlier_indices[row] < corner_count:
                by_corner[earlier_indices[row]] = bearings[row]
        for row in range(count):
            if 0 <= indices[row] < corner_count:
                gathered[row] = by_corner[indices[row]]
        gathered += count
    return result


@cython.final
@cython.cclass
class Resection:
    """The pose of one earlier frame against fixed inverse depths. Its arrays must outlive it.

    After a Kabsch alignment, first + rotation x first + inverse depth * translation is parallel to the observation.
    """

    system: LeastSquares
    observed: Vectors
    is_inlier: cython.p_uchar
    translation: Vector3

    @cython.cfunc
    def linearize(self, first: Vectors, inverse_depths: cython.p_double) -> cython.void:
        """Fill `system`. A track that was not observed keeps a residual of zero."""
        count = self.system.point_count
        correlation = make_diagonal(0)
        for index in range(count):
            self.system.weights[index] = self.is_inlier[index] and _is_observed(self.observed[index])
            correlation = add_outer(correlation, self.observed[index], scale(first[index], self.system.weights[index]))
        rotation = find_nearest_rotation(correlation)
        residuals = cython.cast(Vectors, self.system.residuals)
        jacobian = cython.cast(Vectors, self.system.jacobian)
        for index in range(count):
            if not _is_observed(self.observed[index]):
                continue
            aligned = transform_transposed(rotation, self.observed[index])
            residuals[index] = reject(first[index], aligned)
            for axis in range(3):
                jacobian[axis * count + index] = reject(cross(first[index], get_axis(axis)), aligned)
                jacobian[(3 + axis) * count + index] = reject(scale(get_axis(axis), inverse_depths[index]), aligned)

    @cython.cfunc
    def solve(self, largest_squared_residuals: cython.p_double) -> cython.void:
        """Set `translation`, and raise each track's entry of `largest_squared_residuals` to its value in this frame."""
        ones = cython.declare(cython.double[6])
        zeros = cython.declare(cython.double[6])
        pose = cython.declare(cython.double[6])
        for parameter in range(POSE_SIZE):
            ones[parameter] = 1
            zeros[parameter] = 0
        self.system.accumulate()
        self.system.solve_step(ones, DAMPING, zeros, pose)
        self.system.update_squared_residuals(pose)
        self.translation = Vector3(pose[3], pose[4], pose[5])
        for index in range(self.system.point_count):
            largest_squared_residuals[index] = max(
                largest_squared_residuals[index], self.system.squared_residuals[index]
            )

    @cython.cfunc
    def reweight(self, squared_scale: float, inverse_depths: cython.p_double) -> cython.void:
        for index in range(self.system.point_count):
            if self.is_inlier[index]:
                squared_tolerance = squared_scale + square(MAX_HISTORY_DRIFT * inverse_depths[index])
                self.system.weights[index] = compute_robust_weight(
                    self.system.squared_residuals[index], squared_tolerance
                )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_observed(bearing: Vector3) -> cython.bint:
    return squared_norm(bearing) > 0


def fit_history(
    first_bearings: np.ndarray,
    inverse_depth_array: np.ndarray,
    inlier_mask: np.ndarray,
    history_bearings: np.ndarray,
    noise_rad: float,
) -> Any:
    """Resect each earlier frame. Return the fields of a HistoryFit, or None if none has enough observed inliers."""
    count = len(first_bearings)
    workspace = Workspace()
    first = workspace.read_vectors(first_bearings, count)
    inverse_depths = workspace.read_values(inverse_depth_array, count)
    is_inlier = read_uint8(inlier_mask, count)
    history = workspace.read_vectors(history_bearings, count * len(history_bearings))
    resections = []
    resection: Resection
    for frame in range(len(history_bearings)):
        observed = history + frame * count
        observed_count: cython.Py_ssize_t = 0
        for index in range(count):
            observed_count += is_inlier[index] and _is_observed(observed[index])
        if observed_count >= MIN_HISTORY_POINT_COUNT:
            resection = Resection()
            resection.system = LeastSquares(POSE_SIZE, count, 3)
            resection.observed = observed
            resection.is_inlier = is_inlier
            resection.linearize(first, inverse_depths)
            resections.append(resection)
    if not resections:
        return None

    squared_residuals = workspace.allocate_values(count)
    for resection in resections:
        resection.solve(squared_residuals)
    squared_scale = 4 * (QuantileSelector(count).select(squared_residuals, count, 0.5) + square(noise_rad))
    squared_residuals = workspace.allocate_values(count)
    translation_array = np.empty((len(resections), 3))
    translations = cython.cast(Vectors, write_float64(translation_array, 3 * len(resections)))
    for frame in range(len(resections)):
        resection = resections[frame]
        resection.reweight(squared_scale, inverse_depths)
        resection.solve(squared_residuals)
        translations[frame] = resection.translation
    residual_array = np.empty(count)
    residuals_rad = write_float64(residual_array, count)
    for index in range(count):
        residuals_rad[index] = sqrt(squared_residuals[index])
    return residual_array, translation_array


def find_consistent_tracks(
    residual_array: np.ndarray, inverse_depth_array: np.ndarray, inlier_mask: np.ndarray, noise_rad: float
) -> np.ndarray:
    """Return the (n,) mask of the inliers with a small history residual, or `inlier_mask` if they are too few."""
    count = len(inlier_mask)
    workspace = Workspace()
    residuals_rad = workspace.read_values(residual_array, count)
    inverse_depths = workspace.read_values(inverse_depth_array, count)
    is_inlier = read_uint8(inlier_mask, count)
    consistent_mask = np.empty(count, np.bool_)
    is_consistent = write_uint8(consistent_mask, count)
    # The current noise is measured only across the epipolar lines, so it may be too low.
    sigma_rad = max(noise_rad, QuantileSelector(count).select(residuals_rad, count, 0.5) / 2)
    consistent_count: cython.Py_ssize_t = 0
    for index in range(count):
        # Large patches of a near, slanted surface are located less exactly.
        tolerance_rad = MAX_HISTORY_RESIDUAL_SIGMAS * sigma_rad + MAX_HISTORY_DRIFT * fabs(inverse_depths[index])
        is_consistent[index] = is_inlier[index] and residuals_rad[index] < tolerance_rad
        consistent_count += is_consistent[index]
    return consistent_mask if consistent_count >= MIN_HISTORY_POINT_COUNT else inlier_mask


def measure_history_residuals(
    residual_array: np.ndarray, inverse_depth_array: np.ndarray, inlier_mask: np.ndarray
) -> tuple:
    """Return the inliers' median residual, the mean residual of their nearest quarter, and its lowest inverse depth."""
    workspace = Workspace()
    count: cython.Py_ssize_t = 0
    residuals = workspace.read_selected(residual_array, inlier_mask, cython.address(count))
    inverse_depths = workspace.read_selected(inverse_depth_array, inlier_mask, cython.address(count))
    selector = QuantileSelector(count)
    near_inverse_depth = selector.select(inverse_depths, count, 0.75)
    near_total = 0.0
    near_count = 0.0
    for index in range(count):
        if inverse_depths[index] >= near_inverse_depth:
            near_total += residuals[index]
            near_count += 1
    return selector.select(residuals, count, 0.5), near_total / near_count, near_inverse_depth


def measure_path(translation_array: np.ndarray, rotation: np.ndarray, translation: np.ndarray) -> tuple:
    """Return the first step, the progress along the baseline before the last step, and the length of the whole path.

    The path leads from the reference through the (k, 3) translations of a HistoryFit to the current pose.
    """
    count = len(translation_array)
    workspace = Workspace()
    positions = workspace.read_vectors(translation_array, max(count, 1))
    end = transform_transposed(workspace.read_matrices(rotation, 1)[0], workspace.read_vectors(translation, 1)[0])
    length = norm(positions[0]) + norm(subtract(end, positions[count - 1]))
    for index in range(1, count):
        length += norm(subtract(positions[index], positions[index - 1]))
    return norm(positions[0]), dot(positions[count - 1], end), length
