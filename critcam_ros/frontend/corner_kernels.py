# cython: infer_types=True
"""Compiled Shi-Tomasi corner detection on a grid."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import SOURCE_DIGEST, abs_int, read_uint8, sqrtf, write_float32, write_int16

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

_RESPONSE_SCALE = cython.declare(cython.double, 2.0 * 3060 * 3060)  # the kernel's response / cv2.cornerMinEigenVal's


def find_cell_corners(
    half_image: np.ndarray, mask: object, cell_size_px: cython.int, margin_px: cython.int, min_response: float
) -> np.ndarray:
    """Return the (n, 2) float32 full-size pixels of the strongest corner in each cell of a centred grid.

    Args:
        half_image: (height, width) uint8. `cell_size_px` and `margin_px`, at least 2, are in its pixels.
        mask: None, or (height, width) uint8; 0 where no corner may lie.
        min_response: A cell with no larger response, in the units of cv2.cornerMinEigenVal, has no corner.
    """
    height: cython.int = half_image.shape[0]
    width: cython.int = half_image.shape[1]
    if margin_px < 2 or cell_size_px < 1 or min(height, width) <= 2 * margin_px:
        raise ValueError(f"no cell of {cell_size_px} px fits {margin_px} px inside an image of {width}x{height}")
    pixels = read_uint8(half_image, height * width)
    mask_pixels: cython.p_uchar = cython.NULL
    if mask is not None:
        mask_pixels = read_uint8(mask, height * width)
    size = min(cell_size_px, min(height, width) - 2 * margin_px)
    row_count = (height - 2 * margin_px) // size
    column_count = (width - 2 * margin_px) // size
    top = (height - row_count * size) // 2
    left = (width - column_count * size) // 2
    length = column_count * size

    corner_array = np.empty((row_count * column_count, 2), np.float32)
    corners = write_float32(corner_array, 2 * row_count * column_count)
    gradient_array = np.empty(2 * width, np.int16)
    gradients = write_int16(gradient_array, 2 * width)
    scratch = np.zeros(15 * width, np.float32)
    products = write_float32(scratch, 15 * width)  # a ring of three rows, each of xx, xy and yy
    tensors = products + 9 * width
    responses = tensors + 3 * width
    best_responses = responses + width  # of each column, within the present row of cells
    best_rows = best_responses + width

    count: cython.int = 0
    for y in range(top - 2, top + row_count * size):
        _compute_gradient_products(
            pixels + y * width + left - 2, width, length + 2, gradients, products + y % 3 * 3 * width
        )
        if y < top:
            continue
        _compute_responses(products, width, length, tensors, responses)
        if mask_pixels:
            for x in range(length):
                responses[x] *= mask_pixels[y * width + left + x] != 0
        row: cython.float = y
        for x in range(length):
            is_better: cython.float = responses[x] > best_responses[x]
            best_rows[x] += is_better * (row - best_rows[x])
            best_responses[x] = max(best_responses[x], responses[x])
        if (y + 1 - top) % size:
            continue
        for column in range(column_count):
            best_x = column * size
            for x in range(column * size + 1, (column + 1) * size):
                if best_responses[x] > best_responses[best_x]:
                    best_x = x
            if best_responses[best_x] > min_response * _RESPONSE_SCALE:
                corners[2 * count] = 2 * (left + best_x)
                corners[2 * count + 1] = 2 * best_rows[best_x]
                count += 1
        for x in range(length):
            best_responses[x] = 0
    return corner_array[:count]


def estimate_noise_sigma(image: np.ndarray) -> float:
    """Return Donoho's estimate in grey levels, from the median of the finest diagonal Haar coefficients."""
    height: cython.int = image.shape[0]
    width: cython.int = image.shape[1]
    pixels = read_uint8(image, height * width)
    histogram = cython.declare(cython.int[511])
    for detail in range(511):
        histogram[detail] = 0
    count: cython.int = 0
    for y in range(0, height - 1, 6):
        for x in range(0, width - 1, 3):
            block = pixels + y * width + x
            histogram[abs_int(block[0] - block[1] - block[width] + block[width + 1])] += 1
            count += 1
    rank = count // 2
    for detail in range(511):
        rank -= histogram[detail]
        if rank < 0:
            return detail / 1.35
    return 0.0


@cython.cfunc
def _compute_gradient_products(
    top: cython.p_uchar, width: cython.int, count: cython.int, gradients: cython.p_short, products: cython.p_float
) -> cython.void:
    """Write the xx, xy and yy of the Sobel gradients of the `count` 3x3 blocks from `top`, `width` items apart."""
    middle = top + width
    bottom = middle + width
    y_gradients = gradients + width
    for x in range(count):
        gradients[x] = top[x + 2] - top[x] + 2 * (middle[x + 2] - middle[x]) + bottom[x + 2] - bottom[x]
    for x in range(count):
        y_gradients[x] = bottom[x] - top[x] + 2 * (bottom[x + 1] - top[x + 1]) + bottom[x + 2] - top[x + 2]
    for x in range(count):
        x_gradient: cython.float = gradients[x]
        y_gradient: cython.float = y_gradients[x]
        products[x] = x_gradient * x_gradient
        products[width + x] = x_gradient * y_gradient
        products[2 * width + x] = y_gradient * y_gradient


@cython.cfunc
def _compute_responses(
    products: cython.p_float, width: cython.int, count: cython.int, tensors: cython.p_float, responses: cython.p_float
) -> cython.void:
    """Write twice the smaller eigenvalue of the structure tensors of `count` 3x3 blocks, from three rows' products."""
    for x in range(3 * width):
        tensors[x] = products[x] + products[3 * width + x] + products[6 * width + x]
    for x in range(count):
        xx = tensors[x] + tensors[x + 1] + tensors[x + 2]
        xy = tensors[width + x] + tensors[width + x + 1] + tensors[width + x + 2]
        yy = tensors[2 * width + x] + tensors[2 * width + x + 1] + tensors[2 * width + x + 2]
        responses[x] = xx + yy - sqrtf((xx - yy) * (xx - yy) + (xy + xy) * (xy + xy))
