# cython: infer_types=True
"""The spatial layout of the static points and their depths, for `motion_segmentation`."""

import cython
import numpy as np

from critcam_ros.build_check import check_build
from critcam_ros.frontend.point_kernels import compute_extent
from critcam_ros.frontend.segmentation_kernels import MAX_FAR_INVERSE_DEPTH_FRACTION

if False:
    from critcam_ros.c_api import (
        INFINITY,
        SOURCE_DIGEST,
        Vector3,
        Vectors,
        Workspace,
        add_outer,
        add_scaled,
        cross,
        fabs,
        invert,
        make_diagonal,
        read_uint8,
        scale,
        select_quantile,
        sqrt,
        square,
        subtract,
        write_float32,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

# These are fractions of the 90th percentile.
MAX_BACKGROUND_INVERSE_DEPTH_FRACTION = cython.declare(cython.double, 0.3)
MIN_NEAR_INVERSE_DEPTH_FRACTION = cython.declare(cython.double, 0.6)
MAX_INVERSE_DEPTH_FRACTION = cython.declare(cython.double, 1.5)

HULL_MARGIN = cython.declare(cython.double, 0.15)  # of the distance from the centroid


@cython.final
@cython.cclass
class PointSet:
    """Up to `capacity` points: x and y are in pixels, and z is an inverse depth."""

    _workspace: Workspace
    points: Vectors
    count: cython.Py_ssize_t

    def __init__(self, capacity: cython.Py_ssize_t) -> None:
        self._workspace = Workspace()
        self.points = self._workspace.allocate_vectors(capacity)

    @cython.cfunc
    @cython.exceptval(check=False)
    def append(self, point: Vector3) -> cython.void:
        self.points[self.count] = point
        self.count += 1

    @cython.cfunc
    def compute_mean(self) -> Vector3:
        total: Vector3 = Vector3(0, 0, 0)
        for index in range(self.count):
            total = add_scaled(total, self.points[index], 1)
        return scale(total, 1.0 / self.count)

    @cython.cfunc
    def compute_depth_quantile(self, fraction: float) -> cython.double:
        inverse_depths = self._workspace.allocate_values(self.count)
        for index in range(self.count):
            inverse_depths[index] = self.points[index].z
        return select_quantile(inverse_depths, self.count, fraction)

    @cython.cfunc
    def measure_extent(self) -> cython.double:
        array = np.empty((self.count, 2), np.float32)
        pixels = write_float32(array, 2 * self.count)
        for index in range(self.count):
            pixels[2 * index] = self.points[index].x
            pixels[2 * index + 1] = self.points[index].y
        return compute_extent(array)


def describe_layout(
    pixels: np.ndarray, inverse_depths: np.ndarray, static_mask: np.ndarray, pixel_count: float
) -> dict:
    """Return the features of `motion_segmentation.describe_layout`."""
    static = _read_points(pixels, inverse_depths, static_mask, True)
    near_inverse_depth = static.compute_depth_quantile(0.9) + 1e-9
    for index in range(static.count):
        static.points[index].z = min(static.points[index].z / near_inverse_depth, MAX_INVERSE_DEPTH_FRACTION)
    near = _select_depths(static, MIN_NEAR_INVERSE_DEPTH_FRACTION, INFINITY)
    scene = _select_depths(static, MAX_FAR_INVERSE_DEPTH_FRACTION, INFINITY)
    background = _select_depths(static, 0, MAX_BACKGROUND_INVERSE_DEPTH_FRACTION)
    spread_points = scene if near.count else static
    height_px = near.compute_mean().y - background.compute_mean().y if near.count and background.count else 0.0
    count: cython.double = static.count
    return {
        "static_fraction": count / len(static_mask),
        "near_baseline": near_inverse_depth,
        "near_fraction": near.count / count,
        "far_fraction": (count - scene.count) / count,
        "intermediate_fraction": (scene.count - near.count) / count,
        "scene_count": scene.count,
        "scene_extent": scene.measure_extent() / pixel_count,
        "background_extent": background.measure_extent() / pixel_count,
        "enclosed_fraction": _compute_enclosed_fraction(near, _find_convex_hull(background)),
        "enclosed_background_fraction": _compute_enclosed_fraction(background, _find_convex_hull(near)),
        "background_height": height_px / sqrt(pixel_count),
        "scene_depth_spread": spread_points.compute_depth_quantile(0.75) - spread_points.compute_depth_quantile(0.25),
        "depth_nonplanarity": _compute_nonplanarity(static),
        "depth_roughness": _compute_roughness(static),
    }


def describe_hulls(
    pixels: np.ndarray,
    inverse_depths: np.ndarray,
    static_mask: np.ndarray,
    visible_pixels: np.ndarray,
    pixel_count: float,
) -> dict:
    """Return the features of `motion_segmentation.describe_hulls`."""
    static = _read_points(pixels, inverse_depths, static_mask, True)
    dynamic = _read_points(pixels, inverse_depths, static_mask, False)
    visible = _read_points(visible_pixels, None, None, True)
    scene = _select_depths(static, MAX_FAR_INVERSE_DEPTH_FRACTION * static.compute_depth_quantile(0.9), INFINITY)
    hull = _find_convex_hull(static)
    static_area = _compute_area(hull)
    centroid = static.compute_mean()
    for index in range(hull.count):
        hull.points[index] = add_scaled(hull.points[index], subtract(hull.points[index], centroid), HULL_MARGIN)
    return {
        "static_hull": static_area / pixel_count,
        "scene_hull": _compute_area(_find_convex_hull(scene)) / pixel_count,
        "outside_dynamic_fraction": (1 - _compute_enclosed_fraction(dynamic, hull)) * dynamic.count / len(pixels),
        "outside_lost_fraction": 1 - _compute_enclosed_fraction(visible, hull),
    }


@cython.cfunc
@cython.returns(PointSet)
def _read_points(
    pixel_array: np.ndarray, inverse_depth_array: object, mask: object, expected_flag: cython.bint
) -> PointSet:
    """Return the (n, 2) pixels whose flag in `mask` is `expected_flag`. None means depths of 0, or flags of True."""
    count = len(pixel_array)
    workspace = Workspace()
    pixels = workspace.read_values(pixel_array, 2 * count)
    inverse_depths = workspace.allocate_values(count)
    if inverse_depth_array is not None:
        inverse_depths = workspace.read_values(inverse_depth_array, count)
    flags: cython.p_uchar = cython.NULL
    if mask is not None:
        flags = read_uint8(mask, count)
    selected = PointSet(count)
    for index in range(count):
        if (not flags or flags[index] != 0) == expected_flag:
            selected.append(Vector3(pixels[2 * index], pixels[2 * index + 1], inverse_depths[index]))
    return selected


@cython.cfunc
@cython.returns(PointSet)
def _select_depths(source: PointSet, low: float, high: float) -> PointSet:
    """Return the points with low <= z < high."""
    selected = PointSet(source.count)
    for index in range(source.count):
        if low <= source.points[index].z < high:
            selected.append(source.points[index])
    return selected


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_side(start: Vector3, end: Vector3, point: Vector3) -> cython.double:
    """Return twice the signed area of the triangle in the image: positive for a `point` inside a hull's edge."""
    return cross(subtract(end, start), subtract(point, start)).z


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_squared_distance(first: Vector3, second: Vector3) -> cython.double:
    return square(first.x - second.x) + square(first.y - second.y)


@cython.cfunc
@cython.returns(PointSet)
def _find_convex_hull(source: PointSet) -> PointSet:
    """Return the hull's vertices in order, by gift wrapping."""
    hull = PointSet(source.count)
    if source.count == 0:
        return hull
    vertex = source.points[0]
    for index in range(source.count):
        point = source.points[index]
        if point.x < vertex.x or (point.x == vertex.x and point.y < vertex.y):
            vertex = point
    while hull.count < source.count:
        hull.append(vertex)
        end = vertex
        for index in range(source.count):
            point = source.points[index]
            side = _compute_side(vertex, end, point)
            if side < 0 or (
                side == 0 and _compute_squared_distance(vertex, point) > _compute_squared_distance(vertex, end)
            ):
                end = point
        vertex = end
        if _compute_squared_distance(vertex, hull.points[0]) == 0:
            break
    return hull


@cython.cfunc
def _compute_area(hull: PointSet) -> cython.double:
    total = 0.0
    for index in range(2, hull.count):
        total += _compute_side(hull.points[0], hull.points[index - 1], hull.points[index])
    return total / 2


@cython.cfunc
def _compute_enclosed_fraction(source: PointSet, hull: PointSet) -> cython.double:
    """Return the fraction of `source` that lies strictly inside `hull`; 0 if it is empty."""
    if hull.count < 3 or source.count == 0:
        return 0
    enclosed_count: cython.double = 0
    for index in range(source.count):
        side = _compute_side(hull.points[hull.count - 1], hull.points[0], source.points[index])
        for vertex in range(1, hull.count):
            side = min(side, _compute_side(hull.points[vertex - 1], hull.points[vertex], source.points[index]))
        enclosed_count += side > 0
    return enclosed_count / source.count


@cython.cfunc
def _compute_nonplanarity(source: PointSet) -> cython.double:
    """Return the part of the inverse depths' variance that one plane does not explain."""
    mean = source.compute_mean()
    scatter = make_diagonal(1e-9)
    for index in range(source.count):
        offset = subtract(source.points[index], mean)
        scatter = add_outer(scatter, offset, offset)
    return 1 / (scatter.z.z * invert(scatter).z.z + 1e-9)


@cython.cfunc
def _compute_roughness(source: PointSet) -> cython.double:
    """Return the mean difference between a point's inverse depth and that of its nearest neighbour in the image."""
    points = source.points
    total = 0.0
    for index in range(source.count):
        nearest: cython.Py_ssize_t = index
        nearest_squared_distance: cython.double = INFINITY
        for other in range(source.count):
            squared_distance = _compute_squared_distance(points[index], points[other])
            is_nearer: cython.bint = (squared_distance < nearest_squared_distance) & (other != index)
            nearest = other if is_nearer else nearest
            nearest_squared_distance = squared_distance if is_nearer else nearest_squared_distance
        total += fabs(points[index].z - points[nearest].z)
    return total / source.count
