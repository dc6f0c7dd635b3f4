# cython: infer_types=True
"""Compiled tests of which points lie in a region. Pixels are (n, 2) float32, and homographies (3, 3) float64.

A region is the pair of an image's (height, width) and its uint8 content mask, which may be None.
"""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        IndexPointer,
        Point,
        Region,
        RegionPointer,
        get_point,
        map_point,
        read_float32,
        read_float64,
        read_intp,
        read_uint8,
        set_point,
        write_float32,
        write_intp,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

OVERLAP_GRID_SIDE = cython.declare(cython.int, 14)


def find_contained(region: tuple, pixels: np.ndarray, margin_px: float) -> np.ndarray:
    """Return the (n,) mask of the pixels that lie in `region`, and at least `margin_px` >= 0 inside its image."""
    bounds = _read_region(region)
    count: cython.Py_ssize_t = len(pixels)
    points = read_float32(pixels, 2 * count)
    mask = np.empty(count, bool)
    is_inside = write_uint8(mask, count)
    for index in range(count):
        is_inside[index] = _contains(cython.address(bounds), get_point(points, index), margin_px)
    return mask


def select_visible(
    region: tuple,
    margin_px: float,
    points: np.ndarray,
    predicted: np.ndarray,
    enabled_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (m,) indices, `points` and `predicted` pixels of the enabled points inside `region`."""
    bounds = _read_region(region)
    count: cython.Py_ssize_t = len(points)
    sources = read_float32(points, 2 * count)
    targets = read_float32(predicted, 2 * count)
    is_enabled = read_uint8(enabled_mask, count)
    index_array = np.empty(count, np.intp)
    indices = write_intp(index_array, count)
    selected_count: cython.Py_ssize_t = 0
    for index in range(count):
        if is_enabled[index] and _contains(cython.address(bounds), get_point(targets, index), margin_px):
            indices[selected_count] = index
            selected_count += 1
    visible_points = np.empty((selected_count, 2), np.float32)
    visible_predicted = np.empty((selected_count, 2), np.float32)
    _gather(sources, indices, selected_count, write_float32(visible_points, 2 * selected_count))
    _gather(targets, indices, selected_count, write_float32(visible_predicted, 2 * selected_count))
    return index_array[:selected_count], visible_points, visible_predicted


def select_tracked(
    region: tuple,
    margin_px: float,
    indices: np.ndarray,
    points: np.ndarray,
    aligned: np.ndarray,
    corner_count: cython.Py_ssize_t,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the `indices`, `points` and `aligned` pixels of the rows where the last lie in `region`, and two counts.

    The counts are those of the indices below `corner_count`: of the given and of the returned. Others become -1.
    """
    bounds = _read_region(region)
    count: cython.Py_ssize_t = len(indices)
    point_indices = read_intp(indices, count)
    sources = read_float32(points, 2 * count)
    targets = read_float32(aligned, 2 * count)
    index_array = np.empty(count, np.intp)
    rows = write_intp(index_array, count)
    visible_corner_count: cython.Py_ssize_t = 0
    tracked_count: cython.Py_ssize_t = 0
    for row in range(count):
        visible_corner_count += point_indices[row] < corner_count
        rows[tracked_count] = row
        tracked_count += _contains(cython.address(bounds), get_point(targets, row), margin_px)
    first = np.empty((tracked_count, 2), np.float32)
    second = np.empty((tracked_count, 2), np.float32)
    _gather(sources, rows, tracked_count, write_float32(first, 2 * tracked_count))
    _gather(targets, rows, tracked_count, write_float32(second, 2 * tracked_count))
    tracked_corner_count: cython.Py_ssize_t = 0
    for row in range(tracked_count):
        index = point_indices[rows[row]]
        tracked_corner_count += index < corner_count
        rows[row] = index if index < corner_count else -1
    return index_array[:tracked_count], first, second, visible_corner_count, tracked_corner_count


def compute_region_overlap(first: tuple, second: tuple, homography: np.ndarray) -> float:
    """Return the fraction of a grid over the region `first` that `homography` maps into `second`."""
    source = _read_region(first)
    target = _read_region(second)
    matrix = read_float64(homography, 9)
    source_count: cython.int = 0
    shared_count = 0.0
    for row in range(OVERLAP_GRID_SIDE):
        for column in range(OVERLAP_GRID_SIDE):
            point: Point = Point(
                (column + 0.5) * source.width / OVERLAP_GRID_SIDE, (row + 0.5) * source.height / OVERLAP_GRID_SIDE
            )
            if not source.mask or _contains(cython.address(source), point, 0):
                source_count += 1
                shared_count += _contains(cython.address(target), map_point(matrix, point), 0)
    return shared_count / max(source_count, 1)


@cython.cfunc
def _gather(
    pixels: cython.p_float, indices: IndexPointer, count: cython.Py_ssize_t, result: cython.p_float
) -> cython.void:
    for row in range(count):
        set_point(result, row, get_point(pixels, indices[row]))


@cython.cfunc
@cython.exceptval(check=True)
def _read_region(region: tuple) -> Region:
    (height, width), mask = region
    bounds: Region = Region(width, height, cython.NULL)
    if mask is not None:
        bounds.mask = read_uint8(mask, cython.cast(cython.Py_ssize_t, bounds.height) * bounds.width)
    return bounds


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _contains(region: RegionPointer, point: Point, margin_px: cython.double) -> cython.bint:
    """False for NaN."""
    margin_px = max(0.0, margin_px)
    if not (margin_px <= point.x <= region.width - 1 - margin_px):
        return False
    if not (margin_px <= point.y <= region.height - 1 - margin_px):
        return False
    offset = cython.cast(cython.Py_ssize_t, point.y) * region.width + cython.cast(cython.Py_ssize_t, point.x)
    return not region.mask or region.mask[offset] != 0
