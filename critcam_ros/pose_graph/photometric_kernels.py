"""The compiled photometric error of view synthesis."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import SOURCE_DIGEST, fabsf, read_float32, write_float32

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

SSIM_WEIGHT = 0.85
SSIM_C1 = 1e-4
SSIM_C2 = 0.03**2
WINDOW_SIZE_PX = (5, 5)


def compute_photometric_error(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return 0.85 (1 - SSIM) / 2 + 0.15 L1 at each pixel of two (height, width) float32 images with values 0 to 1.

    The images are reflected at their borders, and must have at least three rows and columns.
    """
    height: cython.Py_ssize_t = observed.shape[0]
    width: cython.Py_ssize_t = observed.shape[1]
    if min(height, width) < 3 or predicted.shape != observed.shape:
        raise ValueError(f"the shapes are {predicted.shape} and {observed.shape}; expected equal ones, from (3, 3)")
    predicted = np.ascontiguousarray(predicted)
    observed = np.ascontiguousarray(observed)
    error_array = np.empty((height, width), np.float32)
    stride: cython.Py_ssize_t = width + 4
    sum_array = np.empty((2, 4, stride), np.float32)
    first: cython.p_float = read_float32(predicted, height * width)
    second: cython.p_float = read_float32(observed, height * width)
    errors: cython.p_float = write_float32(error_array, height * width)
    # Four rows each: the sums of both images, of their squares together, and of their product.
    column_sums: cython.p_float = write_float32(sum_array, 8 * stride)
    means: cython.p_float = column_sums + 4 * stride
    ssim_weight: cython.float = SSIM_WEIGHT / 2
    l1_weight: cython.float = 1 - SSIM_WEIGHT
    c1: cython.float = SSIM_C1
    c2: cython.float = SSIM_C2
    one: cython.float = 1
    inverse_area: cython.float = 1 / 25.0
    x: cython.Py_ssize_t
    y: cython.Py_ssize_t
    index: cython.Py_ssize_t
    for y in range(height):
        for x in range(4 * stride):
            column_sums[x] = 0
        for index in range(y - 2, y + 3):
            row: cython.Py_ssize_t = -index if index < 0 else min(index, 2 * height - 2 - index)
            _add_moments(first + row * width, second + row * width, width, column_sums + 2, stride)
        for index in range(4):
            sums: cython.p_float = column_sums + index * stride
            sums[0] = sums[4]
            sums[1] = sums[3]
            sums[width + 2] = sums[width]
            sums[width + 3] = sums[width - 1]
            for x in range(width):
                total: cython.float = sums[x] + sums[x + 1] + sums[x + 2] + sums[x + 3] + sums[x + 4]
                means[index * stride + x] = total * inverse_area
        for x in range(width):
            product: cython.float = means[x] * means[stride + x]
            squares: cython.float = means[x] * means[x] + means[stride + x] * means[stride + x]
            covariance: cython.float = means[3 * stride + x] - product
            numerator: cython.float = (product + product + c1) * (covariance + covariance + c2)
            ssim: cython.float = numerator / ((squares + c1) * (means[2 * stride + x] - squares + c2))
            difference: cython.float = fabsf(first[y * width + x] - second[y * width + x])
            errors[y * width + x] = ssim_weight * (one - ssim) + l1_weight * difference
    return error_array


@cython.cfunc
@cython.exceptval(check=False)
def _add_moments(
    first: cython.p_float,
    second: cython.p_float,
    width: cython.Py_ssize_t,
    sums: cython.p_float,
    stride: cython.Py_ssize_t,
) -> cython.void:
    x: cython.Py_ssize_t
    # With all four sums in one loop, the compiler would not rule out aliasing, and not vectorize.
    for x in range(width):
        sums[x] += first[x]
    for x in range(width):
        sums[stride + x] += second[x]
    for x in range(width):
        sums[2 * stride + x] += first[x] * first[x] + second[x] * second[x]
    for x in range(width):
        sums[3 * stride + x] += first[x] * second[x]
