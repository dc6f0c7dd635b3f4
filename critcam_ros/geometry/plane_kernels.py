# cython: infer_types=True
"""Homographies between bearings, and the 2D similarity. `plane_fit` documents the arguments."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        Matrix3,
        Vector3,
        Vectors,
        Workspace,
        add_outer,
        add_scaled,
        add_scaled_matrix,
        cross,
        decompose_symmetric,
        determinant,
        dot,
        fabs,
        get_axis,
        make_cross_matrix,
        make_diagonal,
        make_matrix_array,
        make_vector_array,
        multiply,
        scale,
        scale_matrix,
        solve_linear_system,
        sqrt,
        squared_norm,
        subtract,
        transform,
        transpose,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MIN_COSINE = cython.declare(cython.double, 0.1)  # between a rotated bearing and its match
MAX_ORTHOGONALITY_ERROR = cython.declare(cython.double, 1e-3)  # of H^T H; a homography below it is a rotation
MIN_IN_FRONT_RATIO = cython.declare(cython.double, 0.8)  # of the count under the best decomposition


def fit_plane(
    first_bearings: np.ndarray, second_bearings: np.ndarray, initial_rotation: np.ndarray, point_weights: np.ndarray
) -> tuple:
    """Return the fields of a PlaneFit."""
    count = len(first_bearings)
    workspace = Workspace()
    first = workspace.read_vectors(first_bearings, count)
    second = workspace.read_vectors(second_bearings, count)
    rotation = workspace.read_matrices(initial_rotation, 1)[0]
    rotated = workspace.allocate_vectors(count)
    observed = workspace.allocate_vectors(count)  # in the tangent plane at `rotated`
    for index in range(count):
        rotated[index] = transform(rotation, first[index])
        observed[index] = scale(second[index], 1 / max(dot(rotated[index], second[index]), MIN_COSINE))
    correction = _solve_correction(rotated, observed, workspace.read_values(point_weights, count), count)

    result = np.empty(count)
    squared_residuals = write_float64(result, count)
    for index in range(count):
        shift = transform(correction, rotated[index])
        predicted = scale(add_scaled(rotated[index], shift, 1), 1 / (1 + dot(rotated[index], shift)))
        squared_residuals[index] = squared_norm(subtract(observed[index], predicted))

    eigensystem = decompose_symmetric(add_scaled_matrix(correction, transpose(correction), 1))
    values = eigensystem.values
    spread = values.x - values.z
    # t and n are the sum and the difference of the scaled extreme eigenvectors, in an order that is ambiguous.
    largest_z = fabs(eigensystem.vectors.x.z) * sqrt((values.x - values.y) * spread) / 2
    smallest_z = fabs(eigensystem.vectors.z.z) * sqrt((values.y - values.z) * spread) / 2
    homography = add_scaled_matrix(rotation, multiply(correction, rotation), 1)
    return make_matrix_array(homography), result, spread / 2, (fabs(largest_z - smallest_z), largest_z + smallest_z)


@cython.cfunc
def _solve_correction(
    rotated: Vectors, observed: Vectors, weights: cython.p_double, count: cython.Py_ssize_t
) -> Matrix3:
    """Return the M for which the weighted sum of (M r - o r^T M r - (o - r)) r^T is zero, with trace(M) = 0."""
    equations = cython.declare(Matrix3[9])  # the coefficients of M in each of the nine entries of that sum
    for entry in range(9):
        equations[entry] = make_diagonal(1 if entry // 3 == entry % 3 else 0)
        cython.address(equations[entry].x.x)[entry] += 1e-7
    correction = make_diagonal(0)
    for index in range(count):
        bearing = rotated[index]
        weighted = scale(bearing, weights[index])
        correction = add_outer(correction, subtract(observed[index], bearing), weighted)
        for row in range(3):
            left_factor = add_scaled(get_axis(row), bearing, -dot(observed[index], get_axis(row)))
            for column in range(3):
                right_factor = scale(bearing, dot(weighted, get_axis(column)))
                equations[3 * row + column] = add_outer(equations[3 * row + column], left_factor, right_factor)
    solve_linear_system(cython.address(equations[0].x.x), 9, cython.address(correction.x.x), 1)
    return correction


def decompose_homography(homography: np.ndarray, first_bearings: np.ndarray) -> list:
    """Return the poses (R, t) of H ~ R + t n^T whose plane lies in front of most (n, 3) bearings (Ma et al., 2004)."""
    count = len(first_bearings)
    workspace = Workspace()
    first = workspace.read_vectors(first_bearings, count)
    matrix = workspace.read_matrices(homography, 1)[0]
    eigensystem = decompose_symmetric(multiply(transpose(matrix), matrix))
    matrix = scale_matrix(matrix, (-1 if determinant(matrix) < 0 else 1) / sqrt(eigensystem.values.y))
    if not MAX_ORTHOGONALITY_ERROR <= _measure_orthogonality_error(matrix) < 1e12:
        return []
    largest = eigensystem.values.x / eigensystem.values.y
    smallest = eigensystem.values.z / eigensystem.values.y
    middle_axis = eigensystem.vectors.y
    candidates = []
    highest_count: cython.Py_ssize_t = 0
    for solution in range(2):
        # H preserves the lengths of `middle_axis` and of `tangent`, which span the plane.
        tangent = add_scaled(
            scale(eigensystem.vectors.x, sqrt((1 - smallest) / (largest - smallest))),
            eigensystem.vectors.z,
            (1 - 2 * solution) * sqrt((largest - 1) / (largest - smallest)),
        )
        source = _complete_frame(middle_axis, tangent)
        target = _complete_frame(transform(matrix, middle_axis), transform(matrix, tangent))
        rotation = multiply(transpose(target), source)
        for sign in range(1, -2, -2):
            normal = scale(source.z, sign)
            translation = subtract(transform(matrix, normal), transform(rotation, normal))
            in_front_count: cython.Py_ssize_t = 0
            for index in range(count):
                in_front_count += dot(first[index], normal) > 0
            highest_count = max(highest_count, in_front_count)
            candidates.append((in_front_count, (make_matrix_array(rotation), make_vector_array(translation))))
    return [pose for pose_count, pose in candidates if pose_count > MIN_IN_FRONT_RATIO * highest_count]


@cython.cfunc
def _complete_frame(first_axis: Vector3, second_axis: Vector3) -> Matrix3:
    return Matrix3(first_axis, second_axis, cross(first_axis, second_axis))


@cython.cfunc
def _measure_orthogonality_error(matrix: Matrix3) -> cython.double:
    """Return the largest magnitude among the entries of matrix^T matrix - I."""
    error = add_scaled_matrix(multiply(transpose(matrix), matrix), make_diagonal(1), -1)
    largest = 0.0
    for entry in range(9):
        largest = max(largest, fabs(cython.address(error.x.x)[entry]))
    return largest


def compute_similarity_residuals(
    first_pixels: np.ndarray, second_pixels: np.ndarray, inlier_mask: np.ndarray
) -> np.ndarray:
    """Return the result of `similarity_fit.fit_similarity`."""
    count = len(first_pixels)
    workspace = Workspace()
    weights = workspace.read_values(inlier_mask, count)
    sources = workspace.allocate_vectors(count)
    targets = workspace.allocate_vectors(count)
    total_weight = _centre_points(workspace.read_values(first_pixels, 2 * count), weights, count, sources)
    _centre_points(workspace.read_values(second_pixels, 2 * count), weights, count, targets)
    variance = 1e-12 * total_weight
    cosine = 0.0  # times the scale, as is `sine`
    sine = 0.0
    for index in range(count):
        variance += weights[index] * squared_norm(sources[index])
        cosine += weights[index] * dot(sources[index], targets[index])
        sine += weights[index] * cross(sources[index], targets[index]).z
    similarity = add_scaled_matrix(make_diagonal(cosine / variance), make_cross_matrix(get_axis(2)), sine / variance)
    result = np.empty(count)
    squared_residuals = write_float64(result, count)
    for index in range(count):
        squared_residuals[index] = squared_norm(subtract(targets[index], transform(similarity, sources[index])))
    return result


@cython.cfunc
def _centre_points(
    pixels: cython.p_double, weights: cython.p_double, count: cython.Py_ssize_t, centred: Vectors
) -> cython.double:
    """Set `centred` to the (count, 2) pixels minus their weighted mean, with z = 0. Return the sum of the weights."""
    total: Vector3 = Vector3(0, 0, 0)
    total_weight = 0.0
    for index in range(count):
        centred[index] = Vector3(pixels[2 * index], pixels[2 * index + 1], 0)
        total = add_scaled(total, centred[index], weights[index])
        total_weight += weights[index]
    for index in range(count):
        centred[index] = add_scaled(centred[index], total, -1 / total_weight)
    return total_weight
