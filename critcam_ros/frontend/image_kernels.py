# cython: infer_types=True
"""Compiled filters on uint8 images. Their inner loops use 16-bit integers, which the compiler vectorizes.

A padded image has PADDING_PX more pixels on every side, which repeat its edge.
"""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        GAIN_BITS,
        MEAN_RADIUS_PX,
        PADDING_PX,
        SOURCE_DIGEST,
        memcpy,
        memset,
        read_uint8,
        sqrt,
        write_int16,
        write_intp,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)


def compute_sharpness(image: np.ndarray) -> float:
    """Return the geometric mean of the horizontal and vertical RMS gradients; blur along either axis lowers it."""
    height: cython.Py_ssize_t = image.shape[0]
    width: cython.Py_ssize_t = image.shape[1]
    pixels = read_uint8(image, height * width)
    horizontal = 0.0
    vertical = 0.0
    for y in range(height):
        row = pixels + y * width
        horizontal += _sum_squared_differences(row, row + 1, width - 1)
        if y > 0:
            vertical += _sum_squared_differences(row, row - width, width)
    return sqrt(sqrt(horizontal * vertical) / (height * width))


def downsample_to_grey(image: np.ndarray, height: cython.Py_ssize_t, width: cython.Py_ssize_t) -> np.ndarray:
    """Return a grey, BGR or BGRA image reduced, by a factor of 3 or more, to a grey one of `height` x `width`.

    Each pixel is a weighted mean of 3x4 samples that are spread over its area, so the cost is nearly independent of the
    size of `image`. The outer columns sample green, and the inner ones blue and red.
    """
    source_height: cython.Py_ssize_t = image.shape[0]
    source_width: cython.Py_ssize_t = image.shape[1]
    if not (0 < 3 * height <= source_height and 0 < 3 * width <= source_width):
        raise ValueError(f"the image has the shape {image.shape}; expected at least three times {(height, width)}")
    channel_count: cython.Py_ssize_t = image.shape[2] if image.ndim == 3 else 1
    green: cython.Py_ssize_t = channel_count >= 3
    row_length = source_width * channel_count
    source = read_uint8(image, source_height * row_length)
    result = np.empty((height, width), np.uint8)
    target = write_uint8(result, height * width)
    scratch = np.empty(row_length, np.uint8)
    blended = write_uint8(scratch, row_length)

    x_scale = cython.cast(cython.double, source_width) / width
    span = cython.cast(cython.Py_ssize_t, 0.75 * x_scale + 0.25)
    first = blended + green
    second = blended + (span + 1) // 3 * channel_count
    third = blended + (span - (span + 1) // 3) * channel_count
    last = blended + span * channel_count + green
    column_table = np.empty(2 * width, np.intp)
    starts = write_intp(column_table, 2 * width)
    weights = starts + width  # in 1/256, moved from the first column to the last so that the centroid is exact
    for x in range(width):
        exact_start = (x + 0.5) * x_scale - 0.5 - 0.5 * span
        start: cython.Py_ssize_t = min(cython.cast(cython.Py_ssize_t, exact_start + 0.5), source_width - 1 - span)
        starts[x] = start * channel_count
        weights[x] = cython.cast(cython.Py_ssize_t, 256 * (exact_start - start) / span)

    y_scale = cython.cast(cython.double, source_height) / height
    for y in range(height):
        # With the weights 1, 2 and 1, the rows' centroid is within 1/8 of a source row of the pixel's centre.
        centre = (y + 0.5) * y_scale - 0.5
        middle_row = cython.cast(cython.Py_ssize_t, centre + 0.5)
        outer_sum = cython.cast(cython.Py_ssize_t, 4 * centre + 0.5) - 2 * middle_row
        top_row: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, 0.5 * outer_sum - 0.375 * y_scale + 0.5)
        top_row = max(min(top_row, middle_row - 1, outer_sum - middle_row - 1), 0)  # three different rows
        top = source + top_row * row_length
        middle = source + middle_row * row_length
        bottom = source + min(outer_sum - top_row, source_height - 1) * row_length
        for x in range(row_length):
            blended[x] = _average(_average(top[x], bottom[x]), middle[x])
        row = target + y * width
        if green:
            for x in range(width):
                index = starts[x]
                inner = second[index] + second[index + 2] + third[index] + third[index + 2]
                row[x] = _blend_columns(first[index], inner, last[index], weights[x])
        else:
            for x in range(width):
                index = starts[x]
                row[x] = _blend_columns(first[index], 2 * (second[index] + third[index]), last[index], weights[x])
    return result


def normalize_image(image: np.ndarray, half_image: np.ndarray) -> np.ndarray:
    """Return, padded, 128 * the smoothed `image` / its local mean, which is computed from `half_image`."""
    height: cython.int = image.shape[0]
    width: cython.int = image.shape[1]
    pixels = read_uint8(image, height * width)
    half_height = height // 2
    gain_array = _compute_gains(half_image, half_height, width // 2)
    gain_stride = width // 2 * 2 + 1
    gains = cython.cast(cython.p_ushort, write_int16(gain_array, half_height * gain_stride))
    scratch = np.empty(2 * width + 2, np.int16)
    quadruples = cython.cast(cython.p_ushort, write_int16(scratch, 2 * width + 2))  # a row of the result, times 4
    column_sums = quadruples + width
    result = _allocate_padded(height, width)
    target = _get_origin(result, height, width)
    for y in range(height):
        above = pixels + max(y - 1, 0) * width
        row = pixels + y * width
        below = pixels + min(y + 1, height - 1) * width
        for x in range(width):
            column_sums[x + 1] = above[x] + 2 * row[x] + below[x]
        column_sums[0] = column_sums[1]
        column_sums[width + 1] = column_sums[width]
        near_gains = gains + min(y // 2, half_height - 1) * gain_stride
        far_gains = gains + min(max(y // 2 + 2 * (y % 2) - 1, 0), half_height - 1) * gain_stride
        output = target + y * (width + 2 * PADDING_PX)
        for x in range(width):
            smoothed: cython.ushort = 16 * (column_sums[x] + 2 * column_sums[x + 1] + column_sums[x + 2])
            gain = _interpolate_quarter(near_gains[x], far_gains[x])
            quadruples[x] = (cython.cast(cython.uint, smoothed) * gain) >> 16
        for x in range(width):
            level: cython.short = cython.cast(cython.ushort, quadruples[x] + 2) >> 2
            output[x] = min(level, cython.cast(cython.short, 255))
    _fill_padding(target, height, width)
    return result


def halve_padded_image(padded_image: np.ndarray) -> np.ndarray:
    """Return the padded half-size version of a padded image, smoothed by the binomial filter 1 3 3 1."""
    stride: cython.int = padded_image.shape[1]
    padded_height: cython.int = padded_image.shape[0]
    source = read_uint8(padded_image, padded_height * stride) + (PADDING_PX - 1) * (stride + 1)
    height: cython.int = (padded_height - 2 * PADDING_PX) // 2
    width: cython.int = (stride - 2 * PADDING_PX) // 2
    result = _allocate_padded(height, width)
    target = _get_origin(result, height, width)
    scratch = np.empty(stride, np.int16)
    sums = write_int16(scratch, stride)
    for y in range(height):
        top = source + 2 * y * stride
        for x in range(2 * width + 2):
            sums[x] = top[x] + 3 * (top[x + stride] + top[x + 2 * stride]) + top[x + 3 * stride]
        output = target + y * (width + 2 * PADDING_PX)
        for x in range(width):
            total: cython.ushort = sums[2 * x] + 3 * (sums[2 * x + 1] + sums[2 * x + 2]) + sums[2 * x + 3] + 32
            output[x] = total >> 6
    _fill_padding(target, height, width)
    return result


def pad_image(image: np.ndarray) -> np.ndarray:
    """Return the padded copy of a (height, width) image."""
    height: cython.int = image.shape[0]
    width: cython.int = image.shape[1]
    pixels = read_uint8(image, height * width)
    result = _allocate_padded(height, width)
    target = _get_origin(result, height, width)
    for y in range(height):
        memcpy(target + y * (width + 2 * PADDING_PX), pixels + y * width, width)
    _fill_padding(target, height, width)
    return result


def crop_padding(padded_image: np.ndarray) -> np.ndarray:
    """Return a view of a padded image without its padding."""
    height, width = padded_image.shape
    return padded_image[PADDING_PX : height - PADDING_PX, PADDING_PX : width - PADDING_PX]


def _compute_gains(half_image: np.ndarray, height: cython.int, width: cython.int) -> np.ndarray:
    """Return (height, 2 * width + 1) unsigned gains: at half the vertical resolution and the full horizontal one."""
    pixels = read_uint8(half_image, height * width)
    side: cython.int = 2 * MEAN_RADIUS_PX + 1
    result = np.empty((height, 2 * width + 1), np.int16)
    gains = cython.cast(cython.p_ushort, write_int16(result, height * (2 * width + 1)))
    scratch = np.zeros(2 * (width + side), np.int16)
    padded_sums = write_int16(scratch, 2 * (width + side))
    sums = padded_sums + MEAN_RADIUS_PX
    half_gains = cython.cast(cython.p_ushort, padded_sums + width + side)
    for y in range(-MEAN_RADIUS_PX - 1, MEAN_RADIUS_PX):
        entering = pixels + min(max(y, 0), height - 1) * width
        for x in range(width):
            sums[x] += entering[x]
    numerator: cython.float = side * side << GAIN_BITS
    min_total: cython.short = 2 * side * side + 1  # a darker mean would overflow the gain
    for y in range(height):
        entering = pixels + min(y + MEAN_RADIUS_PX, height - 1) * width
        leaving = pixels + max(y - MEAN_RADIUS_PX - 1, 0) * width
        for x in range(width):
            sums[x] += entering[x] - leaving[x]
        for x in range(MEAN_RADIUS_PX):
            padded_sums[x] = sums[0]
            sums[width + x] = sums[width - 1]
        for x in range(width):
            total: cython.short = 0
            for offset in range(side):
                total += padded_sums[x + offset]
            half_gains[x + 1] = cython.cast(cython.int, numerator / max(total, min_total))
        half_gains[0] = half_gains[1]
        half_gains[width + 1] = half_gains[width]
        row = gains + y * (2 * width + 1)
        for x in range(width):
            row[2 * x] = _interpolate_quarter(half_gains[x + 1], half_gains[x])
            row[2 * x + 1] = _interpolate_quarter(half_gains[x + 1], half_gains[x + 2])
        row[2 * width] = half_gains[width]
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _interpolate_quarter(near: cython.ushort, far: cython.ushort) -> cython.ushort:
    """Return (3 * near + far) / 4, without an intermediate value that exceeds 16 bits."""
    return near - (near >> 2) + (far >> 2)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _blend_columns(first: cython.int, inner: cython.int, last: cython.int, weight: cython.int) -> cython.uchar:
    """Return a weighted mean, in which `inner` is the sum of four samples. It is rounded down, as `_average` is up."""
    return (32 * (2 * (first + last) + inner) + weight * (last - first)) >> 8


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _average(first: cython.uchar, second: cython.uchar) -> cython.uchar:
    return (cython.cast(cython.int, first) + second + 1) >> 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sum_squared_differences(first: cython.p_uchar, second: cython.p_uchar, count: cython.Py_ssize_t) -> cython.int:
    total: cython.int = 0
    for index in range(count):
        difference: cython.short = first[index] - second[index]
        total += difference * difference
    return total


def _allocate_padded(height: cython.int, width: cython.int) -> np.ndarray:
    if min(height, width) < 1:
        raise ValueError(f"the image would be {width}x{height}; expected at least one pixel")
    return np.empty((height + 2 * PADDING_PX, width + 2 * PADDING_PX), np.uint8)


@cython.cfunc
def _get_origin(padded_image: np.ndarray, height: cython.int, width: cython.int) -> cython.p_uchar:
    stride = width + 2 * PADDING_PX
    return write_uint8(padded_image, (height + 2 * PADDING_PX) * stride) + PADDING_PX * (stride + 1)


@cython.cfunc
def _fill_padding(origin: cython.p_uchar, height: cython.int, width: cython.int) -> cython.void:
    stride = width + 2 * PADDING_PX
    for y in range(height):
        row = origin + y * stride
        memset(row - PADDING_PX, row[0], PADDING_PX)
        memset(row + width, row[width - 1], PADDING_PX)
    first_row = origin - PADDING_PX
    last_row = first_row + (height - 1) * stride
    for y in range(1, PADDING_PX + 1):
        memcpy(first_row - y * stride, first_row, stride)
        memcpy(last_row + y * stride, last_row, stride)
