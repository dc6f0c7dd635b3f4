# cython: infer_types=True
"""Compiled RANSAC for a homography, with MSAC scores and local optimization. It is deterministic."""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        Hypothesis,
        HypothesisPointer,
        MatchArrays,
        MatchArraysPointer,
        Point,
        log,
        memcpy,
        memset,
        read_float32,
        read_float64,
        read_uint8,
        write_float32,
        write_float64,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MIN_ITERATION_COUNT = cython.declare(cython.int, 4)
MAX_ITERATION_COUNT = cython.declare(cython.int, 150)
MAX_REFIT_COUNT = cython.declare(cython.int, 4)
FAILURE_PROBABILITY = cython.declare(cython.double, 0.01)
MIN_AREA_CHANGE = cython.declare(cython.double, 0.02)
MAX_AREA_CHANGE = cython.declare(cython.double, 50.0)
NORMALIZATION_SCALE = cython.declare(cython.double, 1.0 / 128)
OUTLIER_COST = cython.declare(cython.int, 1024)


def estimate_homography(
    first: np.ndarray, second: np.ndarray, candidate_mask: object, threshold_px: float, min_count: cython.int
) -> Any:
    """Return the (3, 3) homography of (n, 2) float32 pixels, its (n,) inlier mask and the inlier count.

    Only the matches in the (n,) `candidate_mask` are used, or all if it is None. Return None for fewer than
    `min_count` of them, or if the homography mirrors or collapses the image at any.
    """
    count: cython.int = len(first)
    sources = read_float32(first, 2 * count)
    targets = read_float32(second, 2 * count)
    inlier_mask = np.empty(count, bool)
    is_inlier = write_uint8(inlier_mask, count)
    if candidate_mask is None:
        memset(is_inlier, True, count)
    else:
        memcpy(is_inlier, read_uint8(candidate_mask, count), count)
    scratch = np.empty(4 * count, np.float32)
    coordinates = write_float32(scratch, 4 * count)
    matches: MatchArrays = MatchArrays(
        coordinates, coordinates + count, coordinates + 2 * count, coordinates + 3 * count, 0, 0
    )
    matches.squared_threshold = threshold_px * threshold_px * NORMALIZATION_SCALE * NORMALIZATION_SCALE
    source_centre = _compute_centroid(sources, is_inlier, count)
    target_centre = _compute_centroid(targets, is_inlier, count)
    for index in range(count):
        if is_inlier[index]:
            matches.x[matches.count] = (sources[2 * index] - source_centre.x) * NORMALIZATION_SCALE
            matches.y[matches.count] = (sources[2 * index + 1] - source_centre.y) * NORMALIZATION_SCALE
            matches.u[matches.count] = (targets[2 * index] - target_centre.x) * NORMALIZATION_SCALE
            matches.v[matches.count] = (targets[2 * index + 1] - target_centre.y) * NORMALIZATION_SCALE
            matches.count += 1
    if matches.count < max(min_count, 4):
        return None
    best = _run_ransac(cython.address(matches))
    if best.inlier_count < 4 or not _preserves_area(cython.address(matches), best.matrix):
        return None
    row: cython.int = 0
    inlier_count: cython.int = 0
    for index in range(count):
        if is_inlier[index]:
            is_inlier[index] = _is_inlier(cython.address(matches), best.matrix, row)
            inlier_count += is_inlier[index]
            row += 1
    homography = np.empty((3, 3))
    _denormalize(best.matrix, source_centre, target_centre, write_float64(homography, 9))
    return homography, inlier_mask, inlier_count


def compose_homographies(outer: np.ndarray, inner: np.ndarray, invert_inner: cython.bint = False) -> np.ndarray:
    """Return the product of two (3, 3) float64 matrices; with `invert_inner`, that of `outer` and the inverse."""
    left = read_float64(outer, 9)
    right: cython.p_double = read_float64(inner, 9)
    inverse = cython.declare(cython.double[9])
    if invert_inner:
        determinant = _compute_determinant(right)
        for entry in range(9):
            inverse[entry] = _compute_cofactor(right, entry % 3, entry // 3) / determinant
        right = inverse
    result = np.empty((3, 3))
    product = write_float64(result, 9)
    for row in range(0, 9, 3):
        for column in range(3):
            product[row + column] = (
                left[row] * right[column] + left[row + 1] * right[3 + column] + left[row + 2] * right[6 + column]
            )
    return result


@cython.cfunc
def _run_ransac(matches: MatchArraysPointer) -> Hypothesis:
    best = cython.declare(Hypothesis)
    candidate = cython.declare(Hypothesis)
    sample = cython.declare(cython.int[4])
    memset(cython.address(best), 0, cython.sizeof(Hypothesis))
    best.cost = cython.cast(cython.long, matches.count) * OUTLIER_COST
    best_sample_cost = best.cost
    state: cython.ulonglong = 1  # of Knuth's 64-bit linear congruential generator
    multiplier: cython.ulonglong = 6364136223846793005
    required_count: cython.double = MAX_ITERATION_COUNT
    for iteration in range(MAX_ITERATION_COUNT):
        if iteration >= MIN_ITERATION_COUNT and iteration >= required_count:
            break
        size: cython.int = 0
        while size < 4:
            state = state * multiplier + 1
            sample[size] = ((state >> 32) * matches.count) >> 32
            is_new: cython.bint = True
            for earlier in range(size):
                is_new = is_new and sample[earlier] != sample[size]
            size += is_new
        if not _solve_minimal(matches, sample, candidate.matrix):
            continue
        _score(matches, cython.address(candidate))
        if candidate.cost >= best_sample_cost:
            continue
        best_sample_cost = candidate.cost
        _optimize_locally(matches, cython.address(candidate))
        if candidate.cost < best.cost:
            best = candidate
            ratio = cython.cast(cython.double, best.inlier_count) / matches.count
            required_count = log(FAILURE_PROBABILITY) / log(1 - 0.999 * ratio * ratio * ratio * ratio)
    return best


@cython.cfunc
def _optimize_locally(matches: MatchArraysPointer, hypothesis: HypothesisPointer) -> cython.void:
    """Refit `hypothesis` to its inliers for as long as that lowers its cost and gains inliers."""
    refitted = cython.declare(Hypothesis)
    for _ in range(MAX_REFIT_COUNT):
        _solve_least_squares(matches, hypothesis.matrix, refitted.matrix)
        _score(matches, cython.address(refitted))
        if refitted.cost >= hypothesis.cost:
            return
        has_converged = refitted.inlier_count == hypothesis.inlier_count
        hypothesis[0] = refitted
        if has_converged:
            return


@cython.cfunc
@cython.exceptval(check=False)
def _solve_minimal(matches: MatchArraysPointer, sample: cython.p_int, matrix: cython.p_double) -> cython.bint:
    """Write the homography of four matches, from their projective bases. Return False if it mirrors a triangle."""
    for entry in range(9):
        matrix[entry] = 0
    if not _compute_area_ratio(matches, sample[0], sample[1], sample[2]) > 0:
        return False
    for corner in range(3):
        vertex = sample[corner]
        start = sample[(corner + 1) % 3]
        end = sample[(corner + 2) % 3]
        weight = _compute_area_ratio(matches, start, end, sample[3])
        if not weight > 0:
            return False
        # The line through the other two source points, which maps to zero.
        a = weight * (matches.y[start] - matches.y[end])
        b = weight * (matches.x[end] - matches.x[start])
        c = -a * matches.x[start] - b * matches.y[start]
        for row in range(3):
            target: cython.double = matches.u[vertex] if row == 0 else matches.v[vertex] if row == 1 else 1
            matrix[3 * row] += target * a
            matrix[3 * row + 1] += target * b
            matrix[3 * row + 2] += target * c
    scale = 1 / matrix[8]
    for entry in range(9):
        matrix[entry] *= scale
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_area_ratio(matches: MatchArraysPointer, a: cython.int, b: cython.int, c: cython.int) -> cython.double:
    """Return a triangle's signed area in the second view / that in the first."""
    x = matches.x
    y = matches.y
    u = matches.u
    v = matches.v
    source_area: cython.double = (x[b] - x[a]) * (y[c] - y[a]) - (x[c] - x[a]) * (y[b] - y[a])
    return ((u[b] - u[a]) * (v[c] - v[a]) - (u[c] - u[a]) * (v[b] - v[a])) / source_area


@cython.cfunc
def _solve_least_squares(matches: MatchArraysPointer, initial: cython.p_double, matrix: cython.p_double) -> cython.void:
    """Write the direct linear transform, with the last entry 1, of the inliers of `initial`."""
    # The sums of xx, xy, x, yy, y and 1, weighted by 1, u, v and uu + vv.
    moments = cython.declare(cython.double[24])
    terms = cython.declare(cython.double[6])
    for entry in range(24):
        moments[entry] = 0
    for index in range(matches.count):
        if not _is_inlier(matches, initial, index):
            continue
        x: cython.double = matches.x[index]
        y: cython.double = matches.y[index]
        u: cython.double = matches.u[index]
        v: cython.double = matches.v[index]
        terms = [x * x, x * y, x, y * y, y, 1]
        for entry in range(6):
            moments[entry] += terms[entry]
            moments[6 + entry] += u * terms[entry]
            moments[12 + entry] += v * terms[entry]
            moments[18 + entry] += (u * u + v * v) * terms[entry]
    # The 9x9 normal matrix. Its last column becomes the right-hand side.
    normal = cython.declare(cython.double[81])
    for entry in range(81):
        normal[entry] = 0
    for row in range(3):
        for column in range(3):
            term: cython.int = row + column + (1 if row > 0 and column > 0 else 0)
            cell = 9 * row + column
            normal[cell] = normal[cell + 30] = moments[term]
            normal[cell + 6] = normal[cell + 54] = -moments[6 + term]
            normal[cell + 33] = normal[cell + 57] = -moments[12 + term]
            normal[cell + 60] = moments[18 + term]
    for pivot in range(8):
        for row in range(pivot + 1, 8):
            factor = normal[9 * pivot + row] / normal[10 * pivot]
            for column in range(row, 9):
                normal[9 * row + column] -= factor * normal[9 * pivot + column]
    matrix[8] = 1
    for row in range(7, -1, -1):
        total = 0.0
        for column in range(row + 1, 9):
            total -= normal[9 * row + column] * matrix[column]
        matrix[row] = total / normal[10 * row]


@cython.cfunc
def _score(matches: MatchArraysPointer, hypothesis: HypothesisPointer) -> cython.void:
    """Set the cost and the inlier count. The cost is an integer, so that its sum is vectorized."""
    cost: cython.long = 0
    inlier_count: cython.int = 0
    threshold = matches.squared_threshold
    scale: cython.float = OUTLIER_COST / threshold
    for index in range(matches.count):
        error = _compute_squared_error(matches, hypothesis.matrix, index)
        inlier_count += error < threshold
        cost += cython.cast(cython.int, scale * (error if error < threshold else threshold))
    hypothesis.cost = cost
    hypothesis.inlier_count = inlier_count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_squared_error(matches: MatchArraysPointer, matrix: cython.p_double, index: cython.int) -> cython.float:
    entries = cython.declare(cython.float[8])
    for entry in range(8):
        entries[entry] = matrix[entry]
    one: cython.float = 1
    x = matches.x[index]
    y = matches.y[index]
    scale: cython.float = one / (entries[6] * x + entries[7] * y + one)
    u_error: cython.float = scale * (entries[0] * x + entries[1] * y + entries[2]) - matches.u[index]
    v_error: cython.float = scale * (entries[3] * x + entries[4] * y + entries[5]) - matches.v[index]
    return u_error * u_error + v_error * v_error


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_inlier(matches: MatchArraysPointer, matrix: cython.p_double, index: cython.int) -> cython.bint:
    return _compute_squared_error(matches, matrix, index) < matches.squared_threshold


@cython.cfunc
def _preserves_area(matches: MatchArraysPointer, matrix: cython.p_double) -> cython.bint:
    """Return whether the area change, the determinant over the cube of a point's third coordinate, is plausible."""
    determinant = _compute_determinant(matrix)
    for index in range(matches.count):
        depth = matrix[6] * matches.x[index] + matrix[7] * matches.y[index] + matrix[8]
        if not MIN_AREA_CHANGE < determinant / (depth * depth * depth) < MAX_AREA_CHANGE:
            return False
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_determinant(matrix: cython.p_double) -> cython.double:
    determinant = 0.0
    for column in range(3):
        determinant += matrix[column] * _compute_cofactor(matrix, 0, column)
    return determinant


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_cofactor(matrix: cython.p_double, row: cython.int, column: cython.int) -> cython.double:
    upper = matrix + (row + 1) % 3 * 3
    lower = matrix + (row + 2) % 3 * 3
    return upper[(column + 1) % 3] * lower[(column + 2) % 3] - upper[(column + 2) % 3] * lower[(column + 1) % 3]


@cython.cfunc
def _compute_centroid(pixels: cython.p_float, mask: cython.p_uchar, count: cython.int) -> Point:
    total: Point = Point(0.0, 0.0)
    selected_count = 0.0
    for index in range(count):
        if mask[index]:
            total.x += pixels[2 * index]
            total.y += pixels[2 * index + 1]
            selected_count += 1
    return Point(total.x / selected_count, total.y / selected_count)


@cython.cfunc
def _denormalize(
    matrix: cython.p_double, source_centre: Point, target_centre: Point, homography: cython.p_double
) -> cython.void:
    """Write the homography between pixels, with the last entry 1, of one between normalized coordinates."""
    for row in range(3):
        entries = homography + 3 * row
        entries[0] = matrix[3 * row] * NORMALIZATION_SCALE
        entries[1] = matrix[3 * row + 1] * NORMALIZATION_SCALE
        entries[2] = matrix[3 * row + 2] - entries[0] * source_centre.x - entries[1] * source_centre.y
    for column in range(3):
        homography[column] = homography[column] / NORMALIZATION_SCALE + target_centre.x * homography[6 + column]
        homography[3 + column] = homography[3 + column] / NORMALIZATION_SCALE + target_centre.y * homography[6 + column]
    if homography[8] != 0:
        for entry in range(9):
            homography[entry] /= homography[8]
