# cython: infer_types=True
"""Projection and unprojection. Arrays are C-contiguous float64; `intrinsics` is fx, fy, cx, cy and 8 coefficients."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        Distortion,
        IntrinsicsPointer,
        Point,
        atan2,
        cos,
        read_float64,
        sin,
        sqrt,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MAX_UNDISTORT_ITERATIONS = cython.declare(cython.int, 40)
UNDISTORT_TOLERANCE_PX = cython.declare(cython.double, 5e-3)
MAX_COORDINATE = cython.declare(cython.double, 1e3)  # on the plane z = 1; the iteration can diverge, or give NaN
INVISIBLE_COORDINATE = cython.declare(cython.double, 1e6)
INVISIBLE_GAIN = cython.declare(cython.double, 1e3)


def unproject_pinhole(pixel_array: np.ndarray, intrinsics: np.ndarray, is_distorted: cython.bint) -> np.ndarray:
    """Return the (n, 3) unit bearings of (n, 2) pixels."""
    count = len(pixel_array)
    pixels = read_float64(pixel_array, 2 * count)
    camera = _read_intrinsics(intrinsics)
    result = np.empty((count, 3))
    bearings = write_float64(result, 3 * count)
    for index in range(count):
        point = _normalize_pixel(camera, pixels + 2 * index)
        if is_distorted:
            point = _undistort_point(camera, point)
        z = 1 / sqrt(1 + point.x * point.x + point.y * point.y)
        _store_bearing(bearings + 3 * index, point, z, z)
    return result


def unproject_fisheye(
    pixel_array: np.ndarray, intrinsics: np.ndarray, table_radii: np.ndarray, table_angles: np.ndarray
) -> np.ndarray:
    """Return the (n, 3) unit bearings of (n, 2) pixels. The (k,) tables map image radii to off-axis angles."""
    count = len(pixel_array)
    pixels = read_float64(pixel_array, 2 * count)
    camera = _read_intrinsics(intrinsics)
    table_size = len(table_radii)
    radii = read_float64(table_radii, max(table_size, 1))
    angles = read_float64(table_angles, table_size)
    result = np.empty((count, 3))
    bearings = write_float64(result, 3 * count)
    for index in range(count):
        point = _normalize_pixel(camera, pixels + 2 * index)
        radius = max(sqrt(point.x * point.x + point.y * point.y), 1e-12)
        angle_rad = _interpolate(radius, radii, angles, table_size, angles[table_size - 1])
        _store_bearing(bearings + 3 * index, point, sin(angle_rad) / radius, cos(angle_rad))
    return result


def project_pinhole(point_array: np.ndarray, intrinsics: np.ndarray, max_squared_radius: float) -> np.ndarray:
    """Return the (n, 2) pixels of (n, 3) points. The distortion is monotonic up to `max_squared_radius`."""
    count = len(point_array)
    points = read_float64(point_array, 3 * count)
    camera = _read_intrinsics(intrinsics)
    result = np.empty((count, 2))
    pixels = write_float64(result, 2 * count)
    for index in range(count):
        ray = points + 3 * index
        point: Point = Point(INVISIBLE_COORDINATE, INVISIBLE_COORDINATE)
        if ray[2] > 1e-9:
            point = Point(ray[0] / ray[2], ray[1] / ray[2])
        distortion: Distortion = _compute_distortion(camera, point)
        # Beyond its maximum, the polynomial would map points outside the field of view back into the image.
        if point.x * point.x + point.y * point.y > max_squared_radius:
            distortion = Distortion(INVISIBLE_GAIN, 1, distortion.tangential)
        _store_pixel(pixels + 2 * index, camera, _apply_distortion(distortion, point))
    return result


def project_fisheye(
    point_array: np.ndarray, intrinsics: np.ndarray, table_radii: np.ndarray, table_angles: np.ndarray
) -> np.ndarray:
    """Return the (n, 2) pixels of (n, 3) points. The (k,) tables map image radii to off-axis angles."""
    count = len(point_array)
    points = read_float64(point_array, 3 * count)
    camera = _read_intrinsics(intrinsics)
    table_size = len(table_radii)
    radii = read_float64(table_radii, max(table_size, 1))
    angles = read_float64(table_angles, table_size)
    result = np.empty((count, 2))
    pixels = write_float64(result, 2 * count)
    for index in range(count):
        ray = points + 3 * index
        axis_distance = max(sqrt(ray[0] * ray[0] + ray[1] * ray[1]), 1e-12)
        radius = _interpolate(atan2(axis_distance, ray[2]), angles, radii, table_size, INVISIBLE_COORDINATE)
        _store_pixel(
            pixels + 2 * index, camera, Point(ray[0] * radius / axis_distance, ray[1] * radius / axis_distance)
        )
    return result


def find_max_squared_radius(intrinsics: np.ndarray) -> float:
    """Return the squared radius on the plane z = 1, at most 100, up to which the distorted radius increases."""
    camera = _read_intrinsics(intrinsics)
    radius = 0.0
    distorted_radius = 0.0
    for step in range(1, 2001):
        point: Point = Point(0.005 * step, 0)
        distortion = _compute_distortion(camera, point)
        next_distorted_radius = point.x * distortion.numerator / distortion.denominator
        if not next_distorted_radius > distorted_radius:
            break
        radius = point.x
        distorted_radius = next_distorted_radius
    return radius * radius


@cython.cfunc
def _read_intrinsics(intrinsics: np.ndarray) -> IntrinsicsPointer:
    return cython.cast(IntrinsicsPointer, read_float64(intrinsics, 12))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _normalize_pixel(camera: IntrinsicsPointer, pixel: cython.p_double) -> Point:
    return Point((pixel[0] - camera.cx) / camera.fx, (pixel[1] - camera.cy) / camera.fy)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _store_pixel(pixel: cython.p_double, camera: IntrinsicsPointer, point: Point) -> cython.void:
    pixel[0] = point.x * camera.fx + camera.cx
    pixel[1] = point.y * camera.fy + camera.cy


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _store_bearing(bearing: cython.p_double, point: Point, gain: float, z: float) -> cython.void:
    bearing[0] = gain * point.x
    bearing[1] = gain * point.y
    bearing[2] = z


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_distortion(camera: IntrinsicsPointer, point: Point) -> Distortion:
    squared_radius = point.x * point.x + point.y * point.y
    tangential_gain = 2 * (camera.p1 * point.y + camera.p2 * point.x)
    return Distortion(
        1 + squared_radius * (camera.k1 + squared_radius * (camera.k2 + squared_radius * camera.k3)),
        1 + squared_radius * (camera.k4 + squared_radius * (camera.k5 + squared_radius * camera.k6)),
        Point(
            point.x * tangential_gain + camera.p2 * squared_radius,
            point.y * tangential_gain + camera.p1 * squared_radius,
        ),
    )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _apply_distortion(distortion: Distortion, point: Point) -> Point:
    gain = distortion.numerator / distortion.denominator
    return Point(gain * point.x + distortion.tangential.x, gain * point.y + distortion.tangential.y)


@cython.cfunc
@cython.exceptval(check=False)
def _undistort_point(camera: IntrinsicsPointer, target: Point) -> Point:
    """Invert the distortion by fixed-point iteration. Return `target` where the radial gain becomes negative."""
    point = target
    distortion = _compute_distortion(camera, point)
    for _ in range(MAX_UNDISTORT_ITERATIONS):
        inverse_gain = distortion.denominator / distortion.numerator
        if inverse_gain < 0:
            point = target
            break
        point.x = (target.x - distortion.tangential.x) * inverse_gain
        point.y = (target.y - distortion.tangential.y) * inverse_gain
        distortion = _compute_distortion(camera, point)
        distorted = _apply_distortion(distortion, point)
        error_x = (distorted.x - target.x) * camera.fx
        error_y = (distorted.y - target.y) * camera.fy
        if error_x * error_x + error_y * error_y < UNDISTORT_TOLERANCE_PX * UNDISTORT_TOLERANCE_PX:
            break
    return Point(_clip_coordinate(point.x), _clip_coordinate(point.y))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _clip_coordinate(value: float) -> cython.double:
    return min(value, MAX_COORDINATE) if value > -MAX_COORDINATE else -MAX_COORDINATE


@cython.cfunc
@cython.exceptval(check=False)
def _interpolate(
    value: float, inputs: cython.p_double, outputs: cython.p_double, count: cython.Py_ssize_t, beyond_table: float
) -> cython.double:
    """Return the linear interpolation in a table whose increasing `inputs` start at or below `value`."""
    if value > inputs[count - 1] or count < 2:
        return beyond_table
    lower: cython.Py_ssize_t = 0
    remaining = count - 1
    while remaining > 1:
        half = remaining // 2
        lower += half if inputs[lower + half] <= value else 0
        remaining -= half
    fraction = (value - inputs[lower]) / (inputs[lower + 1] - inputs[lower])
    return outputs[lower] + fraction * (outputs[lower + 1] - outputs[lower])
