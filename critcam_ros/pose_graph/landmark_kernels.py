"""Compiled inverse compositional alignment of patches under an affine warp each (Baker and Matthews, 2004)."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        MAX_ITERATIONS,
        PATCH_AREA,
        PATCH_RADIUS,
        PATCH_SIDE,
        SOURCE_DIGEST,
        TEMPLATE_SIDE,
        PatchBasis,
        PatchSamples,
        fabs,
        read_uint8,
        sqrt,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

TEMPLATE_RADIUS_PX = TEMPLATE_SIDE // 2  # a template is a patch with a margin for its gradients
# Keeps the linear part near its prediction where the texture leaves it free. It is relative to the patch's variance.
LINEAR_PRIOR_WEIGHT = cython.declare(cython.double, 0.08)
MIN_ITERATIONS = cython.declare(cython.int, 4)  # after these, a patch needs MIN_PROMISING_CORRELATION
MIN_PROMISING_CORRELATION = cython.declare(cython.double, 0.7)
MAX_AFFINE_STEP_PX = cython.declare(cython.double, 0.3)
CONVERGED_STEP_PX = cython.declare(cython.double, 0.04)


def align_affine_patches(image: np.ndarray, templates: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Refine `warps` in place, and return the (n,) normalized cross-correlations; 0 where an alignment failed.

    Args:
        image: (height, width) uint8.
        templates: (n, side * side) uint8, with side = 2 * TEMPLATE_RADIUS_PX + 1.
        warps: (n, 2, 3) float64 maps from offsets to a template's centre, in pixels, to positions in `image`.
    """
    height: cython.Py_ssize_t = image.shape[0]
    width: cython.Py_ssize_t = image.shape[1]
    count: cython.Py_ssize_t = len(templates)
    correlations = np.empty(count)
    pixels: cython.p_uchar = read_uint8(image, height * width)
    template_data: cython.p_uchar = read_uint8(templates, count * TEMPLATE_SIDE * TEMPLATE_SIDE)
    warp_data: cython.p_double = write_float64(warps, 6 * count)
    correlation_data: cython.p_double = write_float64(correlations, count)
    index: cython.Py_ssize_t
    for index in range(count):
        template: cython.p_uchar = template_data + index * TEMPLATE_SIDE * TEMPLATE_SIDE
        correlation_data[index] = _align_patch(pixels, width, height, template, warp_data + 6 * index)
    return correlations


@cython.cfunc
@cython.exceptval(check=False)
def _align_patch(
    pixels: cython.p_uchar,
    width: cython.Py_ssize_t,
    height: cython.Py_ssize_t,
    template: cython.p_uchar,
    warp: cython.p_double,
) -> cython.double:
    # Each pixel has 8 basis values: the 6 derivatives by the warp, the template less its mean, and 1.
    basis = cython.declare(PatchBasis)
    samples = cython.declare(PatchSamples)
    gram = cython.declare(cython.float[64])
    products = cython.declare(cython.float[8])
    factor = cython.declare(cython.double[64])
    step = cython.declare(cython.double[8])
    linear_change = cython.declare(cython.double[8])
    index: cython.int
    row: cython.int
    column: cython.int
    iteration: cython.int
    if not _sample_patch(pixels, width, height, warp, samples):
        return 0
    _fill_basis(template, basis)
    for index in range(64):
        gram[index] = 0
    for index in range(PATCH_AREA):
        for row in range(7):
            for column in range(8):
                gram[8 * row + column] += basis[8 * index + row] * basis[8 * index + column]
    for index in range(8):
        gram[56 + index] = gram[8 * index + 7]
        linear_change[index] = 0
    gram[63] = PATCH_AREA
    for index in range(64):
        factor[index] = gram[index]
    variance: cython.double = gram[54]
    prior: cython.double = LINEAR_PRIOR_WEIGHT * variance
    for index in range(4):
        factor[9 * index] += prior
    if not _factorize_cholesky(factor, 8):
        return 0
    determinant: cython.double = gram[36] * gram[45] - gram[37] * gram[37]
    is_affine: cython.bint = False  # the shift alone converges from farther away, so it is solved first
    correlation: cython.double = 0
    for iteration in range(MAX_ITERATIONS):
        if iteration and not _sample_patch(pixels, width, height, warp, samples):
            return 0
        sample_variance: cython.float = 1e-3
        for column in range(8):
            products[column] = 0
        for index in range(PATCH_AREA):
            sample_variance += samples[index] * samples[index]
            for column in range(8):
                products[column] += samples[index] * basis[8 * index + column]
        mean: cython.double = products[7] / PATCH_AREA
        gain: cython.double = sqrt(fabs(sample_variance - mean * products[7]) / variance)
        correlation = products[6] / (gain * variance)
        if iteration >= MIN_ITERATIONS and not correlation > MIN_PROMISING_CORRELATION:
            return 0
        for index in range(8):
            step[index] = (products[index] - mean * gram[56 + index]) / gain - gram[48 + index]
        if is_affine:
            for index in range(4):
                step[index] -= prior * linear_change[index]
            _solve_cholesky(factor, step, 8)
        else:
            shift_x: cython.double = (gram[45] * step[4] - gram[37] * step[5]) / determinant
            step[5] = (gram[36] * step[5] - gram[37] * step[4]) / determinant
            step[4] = shift_x
            for index in range(4):
                step[index] = 0
        for index in range(4):
            linear_change[index] += step[index]
        _compose_inverse(warp, step)
        step_px: cython.double = fabs(step[4]) + fabs(step[5])
        if is_affine and step_px < CONVERGED_STEP_PX:
            return correlation
        is_affine = is_affine or step_px < MAX_AFFINE_STEP_PX
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _fill_basis(template: cython.p_uchar, basis: cython.p_float) -> cython.void:
    total: cython.float = 0
    x: cython.int
    y: cython.int
    for y in range(PATCH_SIDE):
        for x in range(PATCH_SIDE):
            centre: cython.p_uchar = template + (y + 1) * TEMPLATE_SIDE + x + 1
            values: cython.p_float = basis + 8 * (y * PATCH_SIDE + x)
            values[4] = 0.5 * (centre[1] - (centre - 1)[0])
            values[5] = 0.5 * (centre[TEMPLATE_SIDE] - (centre - TEMPLATE_SIDE)[0])
            values[0] = values[4] * (x - PATCH_RADIUS)
            values[1] = values[4] * (y - PATCH_RADIUS)
            values[2] = values[5] * (x - PATCH_RADIUS)
            values[3] = values[5] * (y - PATCH_RADIUS)
            values[6] = centre[0]
            values[7] = 1
            total += centre[0]
    for x in range(PATCH_AREA):
        basis[8 * x + 6] -= total / PATCH_AREA


@cython.cfunc
@cython.exceptval(check=False)
def _sample_patch(
    pixels: cython.p_uchar,
    width: cython.Py_ssize_t,
    height: cython.Py_ssize_t,
    warp: cython.p_double,
    samples: cython.p_float,
) -> cython.bint:
    """Interpolate the image bilinearly on the warped patch. Return False if that leaves the image."""
    reach_x: cython.double = PATCH_RADIUS * (fabs(warp[0]) + fabs(warp[1])) + 0.01
    reach_y: cython.double = PATCH_RADIUS * (fabs(warp[3]) + fabs(warp[4])) + 0.01
    if not (reach_x <= warp[2] < width - 1 - reach_x and reach_y <= warp[5] < height - 1 - reach_y):
        return False
    row: cython.int
    column: cython.int
    for row in range(PATCH_SIDE):
        x: cython.double = warp[2] + (row - PATCH_RADIUS) * warp[1] - PATCH_RADIUS * warp[0]
        y: cython.double = warp[5] + (row - PATCH_RADIUS) * warp[4] - PATCH_RADIUS * warp[3]
        for column in range(PATCH_SIDE):
            left: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, x)
            top: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, y)
            corner: cython.p_uchar = pixels + top * width + left
            upper: cython.double = corner[0] + (x - left) * (corner[1] - corner[0])
            lower: cython.double = corner[width] + (x - left) * (corner[width + 1] - corner[width])
            samples[row * PATCH_SIDE + column] = upper + (y - top) * (lower - upper)
            x += warp[0]
            y += warp[3]
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _compose_inverse(warp: cython.p_double, step: cython.p_double) -> cython.void:
    """Apply, before `warp`, the first-order inverse of the increment `step`: its linear part by rows, then a shift."""
    row: cython.int
    for row in range(2):
        first: cython.double = warp[3 * row]
        second: cython.double = warp[3 * row + 1]
        warp[3 * row] -= first * step[0] + second * step[2]
        warp[3 * row + 1] -= first * step[1] + second * step[3]
        warp[3 * row + 2] -= first * step[4] + second * step[5]


@cython.cfunc
@cython.exceptval(check=False)
def _factorize_cholesky(matrix: cython.p_double, size: cython.int) -> cython.bint:
    """Replace the lower triangle by its Cholesky factor. Return False unless the matrix is positive definite."""
    row: cython.int
    column: cython.int
    index: cython.int
    for row in range(size):
        for column in range(row + 1):
            value: cython.double = matrix[size * row + column]
            for index in range(column):
                value -= matrix[size * row + index] * matrix[size * column + index]
            if column < row:
                matrix[size * row + column] = value / matrix[size * column + column]
            elif value > 1e-9:
                matrix[size * row + row] = sqrt(value)
            else:
                return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _solve_cholesky(factor: cython.p_double, vector: cython.p_double, size: cython.int) -> cython.void:
    """Solve in place, with the result of `_factorize_cholesky`."""
    row: cython.int
    index: cython.int
    for row in range(size):
        for index in range(row):
            vector[row] -= factor[size * row + index] * vector[index]
        vector[row] /= factor[size * row + row]
    for row in range(size - 1, -1, -1):
        for index in range(row + 1, size):
            vector[row] -= factor[size * index + row] * vector[index]
        vector[row] /= factor[size * row + row]
