# cython: infer_types=True
"""Compiled loops that measure and predict the motion of the tracker's points.

Pixels are (n, 2) float32, and homographies (3, 3) float64.
"""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        INFINITY,
        SOURCE_DIGEST,
        Point,
        Warp,
        compute_jacobian,
        fabs,
        get_point,
        map_point,
        read_float32,
        read_float64,
        read_intp,
        read_uint8,
        set_point,
        write_float32,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MIN_OFF_PLANE_STRAIN = cython.declare(cython.double, 0.06)  # below it, the plane's templates fit the near points too
MAX_OFF_PLANE_AREA_CHANGE = cython.declare(cython.double, 4.0)


def compute_extent(pixels: np.ndarray, mask: object = None) -> float:
    """Return the area, in square pixels, of a rectangle that the pixels fill uniformly. Robust to outliers.

    `pixels` may have any float type. With an (n,) bool `mask`, only those that it selects count.
    """
    pixels = np.ascontiguousarray(pixels, np.float32)
    total_count: cython.Py_ssize_t = len(pixels)
    points = read_float32(pixels, 2 * total_count)
    is_selected: cython.p_uchar = cython.NULL
    if mask is not None:
        is_selected = read_uint8(mask, total_count)
    scratch = np.empty(total_count, np.float32)
    values = write_float32(scratch, total_count)
    area = 1.0
    for axis in range(2):
        count: cython.Py_ssize_t = 0
        for index in range(total_count):
            values[count] = points[2 * index + axis]
            count += not is_selected or is_selected[index] != 0
        if count < 3:
            return 0.0
        trim_count = count // 6
        high: cython.double = _select(values, count, count - 1 - trim_count)
        area *= (high - _select(values, count - trim_count, trim_count)) * (count + 1) / (count - 1 - 2 * trim_count)
    return area


def split_outliers(
    first: np.ndarray, second: np.ndarray, plane_mask: np.ndarray, max_fixed_shift_px: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int, bool]:
    """Return three (n,) masks, the sizes of the last two, and whether most of the plane's inliers are stationary.

    The masks are those of the stationary matches, of the outliers that are fixed to the image while the plane moves,
    and of the other outliers.
    """
    count: cython.Py_ssize_t = len(first)
    sources = read_float32(first, 2 * count)
    targets = read_float32(second, 2 * count)
    is_on_plane = read_uint8(plane_mask, count)
    stationary_mask = np.empty(count, bool)
    image_fixed_mask = np.empty(count, bool)
    outlier_mask = np.empty(count, bool)
    is_stationary = write_uint8(stationary_mask, count)
    is_image_fixed = write_uint8(image_fixed_mask, count)
    is_outlier = write_uint8(outlier_mask, count)
    votes: cython.Py_ssize_t = 0
    for index in range(count):
        is_stationary[index] = _measure_shift(get_point(sources, index), get_point(targets, index)) < max_fixed_shift_px
        votes += is_on_plane[index] * (2 * is_stationary[index] - 1)
    image_fixed_count: cython.Py_ssize_t = 0
    outlier_count: cython.Py_ssize_t = 0
    for index in range(count):
        is_image_fixed[index] = votes <= 0 and is_stationary[index] and not is_on_plane[index]
        is_outlier[index] = not (is_on_plane[index] or is_image_fixed[index])
        image_fixed_count += is_image_fixed[index]
        outlier_count += is_outlier[index]
    return stationary_mask, image_fixed_mask, outlier_mask, image_fixed_count, outlier_count, votes > 0


def fit_off_plane_warp(
    pixels: np.ndarray, predicted: np.ndarray, homography: np.ndarray, threshold_px: float, min_count: cython.int
) -> Any:
    """Return the (3, 3) linear map and the (n,) mask of the pixels whose `predicted` positions are off the plane.

    Return None for fewer than `min_count` of them, or if their map is implausible or nearly that of `homography`.
    """
    count: cython.Py_ssize_t = len(pixels)
    sources = read_float32(pixels, 2 * count)
    targets = read_float32(predicted, 2 * count)
    matrix = read_float64(homography, 9)
    mask = np.empty(count, bool)
    is_off_plane = write_uint8(mask, count)
    centre: Point = Point(0.0, 0.0)
    off_plane_count: cython.int = 0
    for index in range(count):
        source = get_point(sources, index)
        is_off_plane[index] = _measure_shift(map_point(matrix, source), get_point(targets, index)) > threshold_px
        if is_off_plane[index]:
            centre = Point(centre.x + source.x, centre.y + source.y)
            off_plane_count += 1
    if off_plane_count < min_count:
        return None
    centre = Point(centre.x / off_plane_count, centre.y / off_plane_count)
    scatter: Warp = Warp(0.0, 0.0, 0.0, 0.0)
    cross: Warp = Warp(0.0, 0.0, 0.0, 0.0)
    for index in range(count):
        if is_off_plane[index]:
            x = sources[2 * index] - centre.x
            y = sources[2 * index + 1] - centre.y
            u: cython.double = targets[2 * index]
            v: cython.double = targets[2 * index + 1]
            scatter = Warp(scatter.xx + x * x, scatter.xy + x * y, 0.0, scatter.yy + y * y)
            cross = Warp(cross.xx + u * x, cross.xy + u * y, cross.yx + v * x, cross.yy + v * y)
    scale = 1 / (scatter.xx * scatter.yy - scatter.xy * scatter.xy)
    warp: Warp = Warp(
        scale * (cross.xx * scatter.yy - cross.xy * scatter.xy),
        scale * (cross.xy * scatter.xx - cross.xx * scatter.xy),
        scale * (cross.yx * scatter.yy - cross.yy * scatter.xy),
        scale * (cross.yy * scatter.xx - cross.yx * scatter.xy),
    )
    plane = compute_jacobian(matrix, centre)
    strain = max(fabs(warp.xx - plane.xx), fabs(warp.xy - plane.xy), fabs(warp.yx - plane.yx), fabs(warp.yy - plane.yy))
    area_change = warp.xx * warp.yy - warp.xy * warp.yx
    if strain < MIN_OFF_PLANE_STRAIN or not 1 / MAX_OFF_PLANE_AREA_CHANGE < area_change < MAX_OFF_PLANE_AREA_CHANGE:
        return None
    return np.array(((warp.xx, warp.xy, 0.0), (warp.yx, warp.yy, 0.0), (0.0, 0.0, 1.0))), mask


def predict_positions(positions: np.ndarray, parallax_steps: np.ndarray, step_homography: np.ndarray) -> np.ndarray:
    """Return the pixels `positions` mapped by `step_homography`, plus the (n, 2) float32 `parallax_steps`."""
    count: cython.Py_ssize_t = len(positions)
    sources = read_float32(positions, 2 * count)
    steps = read_float32(parallax_steps, 2 * count)
    matrix = read_float64(step_homography, 9)
    result = np.empty((count, 2), np.float32)
    targets = write_float32(result, 2 * count)
    for index in range(count):
        mapped = map_point(matrix, get_point(sources, index))
        set_point(targets, index, Point(mapped.x + steps[2 * index], mapped.y + steps[2 * index + 1]))
    return result


def interpolate_parallax(
    pixels: np.ndarray, first: np.ndarray, second: np.ndarray, homography: np.ndarray
) -> np.ndarray:
    """Return, for each pixel, the median offset from `homography` of the three nearest matches `first` to `second`."""
    count: cython.Py_ssize_t = len(pixels)
    match_count: cython.Py_ssize_t = len(first)
    if match_count < 3:
        raise ValueError(f"there are {match_count} matches; expected at least 3")
    points = read_float32(pixels, 2 * count)
    sources = read_float32(first, 2 * match_count)
    targets = read_float32(second, 2 * match_count)
    matrix = read_float64(homography, 9)
    result = np.empty((count, 2), np.float32)
    parallax = write_float32(result, 2 * count)
    nearest = cython.declare(cython.Py_ssize_t[3])
    squared_distances = cython.declare(cython.float[3])
    offsets = cython.declare(cython.float[6])
    for index in range(count):
        for neighbour in range(3):
            nearest[neighbour] = 0
            squared_distances[neighbour] = 1e30
        for match_index in range(match_count):
            x = sources[2 * match_index] - points[2 * index]
            y = sources[2 * match_index + 1] - points[2 * index + 1]
            rank: cython.int = 3
            while rank > 0 and x * x + y * y < squared_distances[rank - 1]:
                if rank < 3:
                    nearest[rank] = nearest[rank - 1]
                    squared_distances[rank] = squared_distances[rank - 1]
                rank -= 1
                nearest[rank] = match_index
                squared_distances[rank] = x * x + y * y
        for neighbour in range(3):
            mapped = map_point(matrix, get_point(sources, nearest[neighbour]))
            offsets[neighbour] = targets[2 * nearest[neighbour]] - mapped.x
            offsets[3 + neighbour] = targets[2 * nearest[neighbour] + 1] - mapped.y
        parallax[2 * index] = _select(offsets, 3, 1)
        parallax[2 * index + 1] = _select(cython.address(offsets[3]), 3, 1)
    return result


def update_positions(
    corners: np.ndarray, positions: np.ndarray, step_homography: np.ndarray, matches: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners' positions under `matches`, and their steps from `positions` relative to `step_homography`.

    A corner without a match follows the homography of `matches`, and its step is zero.
    """
    count: cython.Py_ssize_t = len(corners)
    sources = read_float32(corners, 2 * count)
    previous = read_float32(positions, 2 * count)
    step_matrix = read_float64(step_homography, 9)
    matrix = read_float64(matches.homography, 9)
    match_count: cython.Py_ssize_t = len(matches.second)
    corner_indices = read_intp(matches.corner_indices, match_count)
    matched = read_float32(matches.second, 2 * match_count)
    new_positions = np.empty((count, 2), np.float32)
    parallax_steps = np.zeros((count, 2), np.float32)
    current = write_float32(new_positions, 2 * count)
    steps = write_float32(parallax_steps, 2 * count)
    for index in range(count):
        set_point(current, index, map_point(matrix, get_point(sources, index)))
    for row in range(match_count):
        index = corner_indices[row]
        if 0 <= index < count:
            position = get_point(matched, row)
            stepped = map_point(step_matrix, get_point(previous, index))
            set_point(current, index, position)
            set_point(steps, index, Point(position.x - stepped.x, position.y - stepped.y))
    return new_positions, parallax_steps


def measure_motion(pixels: np.ndarray, homography: np.ndarray) -> tuple[float, float]:
    """Return the largest range of the pixels' shifts along one axis, and the largest shift along one axis."""
    count: cython.Py_ssize_t = len(pixels)
    points = read_float32(pixels, 2 * count)
    matrix = read_float64(homography, 9)
    low: Point = Point(INFINITY, INFINITY)
    high: Point = Point(-INFINITY, -INFINITY)
    for index in range(count):
        point = get_point(points, index)
        mapped = map_point(matrix, point)
        low = Point(min(low.x, mapped.x - point.x), min(low.y, mapped.y - point.y))
        high = Point(max(high.x, mapped.x - point.x), max(high.y, mapped.y - point.y))
    return max(high.x - low.x, high.y - low.y), max(high.x, high.y, -low.x, -low.y)


def compare_homographies(pixels: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean L1 distance between two homographies' maps of `pixels`."""
    count: cython.Py_ssize_t = len(pixels)
    points = read_float32(pixels, 2 * count)
    first_matrix = read_float64(first, 9)
    second_matrix = read_float64(second, 9)
    total = 0.0
    for index in range(count):
        by_first = map_point(first_matrix, get_point(points, index))
        by_second = map_point(second_matrix, get_point(points, index))
        total += fabs(by_first.x - by_second.x) + fabs(by_first.y - by_second.y)
    return total / max(count, 1)


@cython.cfunc
@cython.exceptval(check=False)
def _select(values: cython.p_float, count: cython.Py_ssize_t, rank: cython.Py_ssize_t) -> cython.float:
    """Return the value of `rank`, and move the smaller ones before it: quickselect, with a branchless partition."""
    low: cython.Py_ssize_t = 0
    high: cython.Py_ssize_t = count - 1
    while low < high:
        pivot = values[rank]
        values[rank] = values[high]
        boundary: cython.Py_ssize_t = low
        for index in range(low, high):
            value = values[index]
            values[index] = values[boundary]
            values[boundary] = value
            boundary += value < pivot
        values[high] = values[boundary]
        values[boundary] = pivot
        if boundary == rank:
            break
        if boundary < rank:
            low = boundary + 1
        else:
            high = boundary - 1
    return values[rank]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _measure_shift(first: Point, second: Point) -> cython.double:
    """Return the larger of the horizontal and vertical distances."""
    return max(fabs(first.x - second.x), fabs(first.y - second.y))
