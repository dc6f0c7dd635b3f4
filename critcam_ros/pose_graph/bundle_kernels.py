"""The compiled normal equations of the bundle adjustment, with the points eliminated.

Each node has six parameters: a rotation and a translation in the world frame. The lens is one further node, whose
first three parameters are a radial distortion and the readout times along y and x; its other three are unused.
"""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import SOURCE_DIGEST, copysign, p_index, read_float64, read_intp, sqrt, write_float64

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

RELATIVE_INVERSE_RANGE_SIGMA = cython.declare(cython.double, 10.0)  # a tighter prior biases rotation against relief
MAX_RELATIVE_INVERSE_RANGE = cython.declare(cython.double, 30.0)


def eliminate_points(
    tracks: Any, point_starts: np.ndarray, state: Any, pattern: Any, loss_scales_px: np.ndarray, pixel_angle_rad: float
) -> tuple:
    """Refit the inverse ranges in place, and return the Schur complement's (b, 6, 6) blocks and (n + 1, 6) gradient.

    Args:
        tracks: `Tracks`, sorted by point and then by node. Each host precedes its observers.
        point_starts: (p + 1,) the index of each point's first observation.
        state: `BundleState`.
        pattern: The row starts and the sorted columns of the b blocks of the lower triangle.
        loss_scales_px: (k,) scales of the Cauchy loss: one for each step of a point. The last also weights the result.
        pixel_angle_rad: The angle that one pixel subtends.
    """
    node_count: cython.Py_ssize_t = len(state.centres)
    point_count: cython.Py_ssize_t = len(tracks.host_indices)
    observation_count: cython.Py_ssize_t = len(tracks.node_indices)
    block_count: cython.Py_ssize_t = len(pattern[1])
    step_count: cython.Py_ssize_t = len(loss_scales_px)
    block_array = np.zeros((block_count, 6, 6))
    gradient_array = np.zeros((node_count + 1, 6))
    ray_array = np.empty((node_count + 1, 12))
    coupling_array = np.empty((node_count + 2, 6))
    blocks: cython.p_double = write_float64(block_array, 36 * block_count)
    gradient: cython.p_double = write_float64(gradient_array, 6 * (node_count + 1))
    rays: cython.p_double = write_float64(ray_array, 12 * (node_count + 1))
    couplings: cython.p_double = write_float64(coupling_array, 6 * (node_count + 2))
    hosts: p_index = read_intp(tracks.host_indices, point_count)
    starts: p_index = read_intp(point_starts, point_count + 1)
    nodes: p_index = read_intp(tracks.node_indices, observation_count)
    row_starts: p_index = read_intp(pattern[0], node_count + 2)
    columns: p_index = read_intp(pattern[1], block_count)
    host_bearings: cython.p_double = read_float64(tracks.host_bearings, 3 * point_count)
    bearings: cython.p_double = read_float64(tracks.bearings, 3 * observation_count)
    rotations: cython.p_double = read_float64(state.rotations, 9 * node_count)
    centres: cython.p_double = read_float64(state.centres, 3 * node_count)
    depths: cython.p_double = read_float64(state.depths, node_count)
    angular_steps: cython.p_double = read_float64(state.angular_steps, 3 * node_count)
    lens: cython.p_double = read_float64(state.lens, 3)
    inverse_ranges: cython.p_double = write_float64(state.inverse_ranges, point_count)
    loss_scales: cython.p_double = read_float64(loss_scales_px, step_count)
    # Two rows of 20: by the host, the observer and the lens; by the inverse range; and the residual.
    jacobian = cython.declare(cython.double[40])
    members = cython.declare(cython.Py_ssize_t[3])
    slots = cython.declare(cython.Py_ssize_t[3])
    point: cython.Py_ssize_t
    index: cython.Py_ssize_t
    other: cython.Py_ssize_t
    step: cython.Py_ssize_t
    node: cython.Py_ssize_t
    axis: cython.int
    member: cython.int
    for point in range(point_count):
        host: cython.Py_ssize_t = hosts[point]
        start: cython.Py_ssize_t = starts[point]
        length: cython.Py_ssize_t = starts[point + 1] - start
        _make_ray(host_bearings + 3 * point, rotations + 9 * host, angular_steps + 3 * host, lens, rays)
        for index in range(length):
            node = nodes[start + index]
            ray: cython.p_double = rays + 12 * (index + 1)
            _make_ray(bearings + 3 * (start + index), rotations + 9 * node, angular_steps + 3 * node, lens, ray)
        for index in range(6 * (length + 2)):
            couplings[index] = 0
        information: cython.double = 0
        range_gradient: cython.double = 0
        for step in range(step_count + 1):
            is_final: cython.bint = step == step_count
            information = depths[host] * depths[host] / (RELATIVE_INVERSE_RANGE_SIGMA * RELATIVE_INVERSE_RANGE_SIGMA)
            range_gradient = information * (inverse_ranges[point] - 1 / depths[host])
            for index in range(length):
                node = nodes[start + index]
                _linearize(
                    rays,
                    rays + 12 * (index + 1),
                    centres + 3 * host,
                    centres + 3 * node,
                    inverse_ranges[point],
                    loss_scales[step - is_final] * pixel_angle_rad,
                    pixel_angle_rad,
                    is_final,
                    jacobian,
                )
                information += jacobian[18] * jacobian[18] + jacobian[38] * jacobian[38]
                range_gradient += jacobian[18] * jacobian[19] + jacobian[38] * jacobian[39]
                if not is_final:
                    continue
                members[0] = host
                members[1] = node
                members[2] = node_count
                slots[0] = 0
                slots[1] = index + 1
                slots[2] = length + 1
                for member in range(3):
                    upper: cython.p_double = jacobian + 6 * member
                    lower: cython.p_double = upper + 20
                    for axis in range(6):
                        couplings[6 * slots[member] + axis] += upper[axis] * jacobian[18] + lower[axis] * jacobian[38]
                        gradient[6 * members[member] + axis] += upper[axis] * jacobian[19] + lower[axis] * jacobian[39]
                    for other in range(member + 1):
                        block: cython.p_double = blocks + 36 * _find_block(
                            row_starts, columns, members[member], members[other]
                        )
                        _add_outer_product(block, upper, jacobian + 6 * other, 1)
                        _add_outer_product(block, lower, jacobian + 20 + 6 * other, 1)
            if not is_final:
                inverse_range: cython.double = max(inverse_ranges[point] - range_gradient / information, 0.0)
                inverse_ranges[point] = min(inverse_range, MAX_RELATIVE_INVERSE_RANGE / depths[host])
        for index in range(length + 2):
            node = host if index == 0 else nodes[start + index - 1] if index <= length else node_count
            for axis in range(6):
                gradient[6 * node + axis] -= couplings[6 * index + axis] * range_gradient / information
            for other in range(index + 1):
                column: cython.Py_ssize_t = node if other == index else nodes[start + other - 1] if other else host
                block = blocks + 36 * _find_block(row_starts, columns, node, column)
                _add_outer_product(block, couplings + 6 * index, couplings + 6 * other, -1 / information)
    return block_array, gradient_array


@cython.cfunc
@cython.exceptval(check=False)
def _make_ray(
    bearing: cython.p_double,
    rotation: cython.p_double,
    angular_step: cython.p_double,
    lens: cython.p_double,
    ray: cython.p_double,
) -> cython.void:
    """Write the corrected unit ray in the world frame, followed by its derivatives by the three lens parameters."""
    local = cython.declare(cython.double[12])
    motion = cython.declare(cython.double[3])
    axis: cython.int
    index: cython.int
    squared_sine: cython.double = bearing[0] * bearing[0] + bearing[1] * bearing[1]
    z: cython.double = max(bearing[2], 0.5)
    _cross(angular_step, bearing, motion)
    for axis in range(3):
        local[3 + axis] = squared_sine * (bearing[axis] * bearing[2] if axis < 2 else -squared_sine)
        local[6 + axis] = motion[axis] * bearing[1] / z
        local[9 + axis] = motion[axis] * bearing[0] / z
        local[axis] = bearing[axis] + lens[0] * local[3 + axis] + lens[1] * local[6 + axis] + lens[2] * local[9 + axis]
    scale: cython.double = 1 / sqrt(_dot(local, local))
    for index in range(0, 12, 3):
        for axis in range(3):
            ray[index + axis] = scale * (
                rotation[axis] * local[index]
                + rotation[3 + axis] * local[index + 1]
                + rotation[6 + axis] * local[index + 2]
            )


@cython.cfunc
@cython.exceptval(check=False)
def _linearize(
    host_ray: cython.p_double,
    ray: cython.p_double,
    host_centre: cython.p_double,
    centre: cython.p_double,
    inverse_range: cython.double,
    loss_scale_rad: cython.double,
    pixel_angle_rad: cython.double,
    is_complete: cython.bint,
    jacobian: cython.p_double,
) -> cython.void:
    """Write the two weighted rows of one observation, in pixels. Unless `is_complete`, only their last two columns."""
    baseline = cython.declare(cython.double[3])
    predicted = cython.declare(cython.double[3])
    tangents = cython.declare(cython.double[6])
    axis: cython.int
    index: cython.int
    for axis in range(3):
        baseline[axis] = host_centre[axis] - centre[axis]
        predicted[axis] = host_ray[axis] + inverse_range * baseline[axis]
    # The basis of Duff et al. (2017), normal to the observed ray.
    sign: cython.double = copysign(1.0, ray[2])
    factor: cython.double = -1 / (sign + ray[2])
    tangents[0] = 1 + sign * ray[0] * ray[0] * factor
    tangents[3] = ray[0] * ray[1] * factor
    tangents[1] = sign * tangents[3]
    tangents[2] = -sign * ray[0]
    tangents[4] = sign + ray[1] * ray[1] * factor
    tangents[5] = -ray[1]
    length: cython.double = max(sqrt(_dot(predicted, predicted)), 0.05)
    first: cython.double = _dot(tangents, predicted) / length
    second: cython.double = _dot(tangents + 3, predicted) / length
    relative_error: cython.double = (first * first + second * second) / (loss_scale_rad * loss_scale_rad)
    scale: cython.double = 1 / (sqrt(1 + relative_error) * pixel_angle_rad * length)
    for index in range(2):
        row: cython.p_double = jacobian + 20 * index
        tangent: cython.p_double = tangents + 3 * index
        for axis in range(3):
            tangent[axis] *= scale
        row[18] = _dot(tangent, baseline)
        row[19] = _dot(tangent, predicted)
        if is_complete:
            _cross(host_ray, tangent, row)
            _cross(tangent, predicted, row + 6)
            for axis in range(3):
                row[3 + axis] = inverse_range * tangent[axis]
                row[9 + axis] = -row[3 + axis]
                row[12 + axis] = _dot(tangent, host_ray + 3 * axis + 3) - length * _dot(tangent, ray + 3 * axis + 3)
                row[15 + axis] = 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _find_block(
    row_starts: p_index,
    columns: p_index,
    row: cython.Py_ssize_t,
    column: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    low: cython.Py_ssize_t = row_starts[row]
    high: cython.Py_ssize_t = row_starts[row + 1] - 1
    # Most rows are contiguous up to the diagonal.
    guess: cython.Py_ssize_t = high - (row - column)
    if guess >= low and columns[guess] == column:
        return guess
    while low < high:
        middle: cython.Py_ssize_t = (low + high) // 2
        if columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_outer_product(
    block: cython.p_double, first: cython.p_double, second: cython.p_double, weight: cython.double
) -> cython.void:
    scaled = cython.declare(cython.double[6])
    row: cython.int
    column: cython.int
    for column in range(6):
        scaled[column] = weight * second[column]
    for row in range(6):
        value: cython.double = first[row]
        for column in range(6):
            block[6 * row + column] += value * scaled[column]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _dot(first: cython.p_double, second: cython.p_double) -> cython.double:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _cross(first: cython.p_double, second: cython.p_double, result: cython.p_double) -> cython.void:
    result[0] = first[1] * second[2] - first[2] * second[1]
    result[1] = first[2] * second[0] - first[0] * second[2]
    result[2] = first[0] * second[1] - first[1] * second[0]
