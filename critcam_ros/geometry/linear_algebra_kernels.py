# cython: infer_types=True
"""Small dense linear algebra and memory management for the compiled modules. Matrices are row-major."""

from typing import Any

import cython
import numpy as np
from numpy import ascontiguousarray

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        CountPointer,
        Eigensystem,
        Matrices,
        Matrix3,
        Vector3,
        Vectors,
        add_outer,
        add_scaled_matrix,
        copysign,
        cos,
        dot,
        fabs,
        get_axis,
        load_vector,
        make_cross_matrix,
        make_diagonal,
        norm,
        read_float32,
        read_float64,
        read_uint8,
        scale,
        sin,
        sqrt,
        square,
        squared_norm,
        trace,
        transform,
        transpose,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

BOOL = np.dtype(np.bool_)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
MAX_JACOBI_SWEEPS = cython.declare(cython.int, 12)


@cython.cclass
class Workspace:
    """Keeps the memory behind its pointers alive. The `read_` methods take any real array of sufficient size."""

    def __init__(self) -> None:
        self._buffers = []  # type: list[Any]

    @cython.cfunc
    def allocate_values(self, count: cython.Py_ssize_t) -> cython.p_double:
        """Return `count` zeros."""
        buffer = bytearray(8 * count)
        self._buffers.append(buffer)
        return cython.cast(cython.p_double, cython.cast(cython.p_char, buffer))

    @cython.cfunc
    def allocate_vectors(self, count: cython.Py_ssize_t) -> Vectors:
        return cython.cast(Vectors, self.allocate_values(3 * count))

    @cython.cfunc
    def read_values(self, array: object, count: cython.Py_ssize_t) -> cython.p_double:
        """Return float64 values. With a cold cache, NumPy takes longer to convert pixels or a mask than a fit does."""
        contiguous = ascontiguousarray(array)
        dtype = contiguous.dtype
        if dtype is not FLOAT32 and dtype is not BOOL:
            converted = contiguous if dtype is FLOAT64 else contiguous.astype(FLOAT64)
            self._buffers.append(converted)
            return read_float64(converted, count)
        values = self.allocate_values(count)
        if dtype is FLOAT32:
            floats = read_float32(contiguous, count)
            for index in range(count):
                values[index] = floats[index]
        else:
            flags = read_uint8(contiguous, count)
            for index in range(count):
                values[index] = flags[index]
        return values

    @cython.cfunc
    def read_selected(self, array: Any, mask: object, selected_count: CountPointer) -> cython.p_double:
        """Return a copy of the (n,) values that an (n,) bool `mask` selects, or all if it is None; set their count."""
        count = len(array)
        values = self.read_values(array, count)
        selected = self.allocate_values(count)
        is_selected: cython.p_uchar = cython.NULL
        if mask is not None:
            is_selected = read_uint8(mask, count)
        end: cython.p_double = selected
        for index in range(count):
            end[0] = values[index]
            end += not is_selected or is_selected[index] != 0
        selected_count[0] = end - selected
        return selected

    @cython.cfunc
    def read_vectors(self, array: object, count: cython.Py_ssize_t) -> Vectors:
        return cython.cast(Vectors, self.read_values(array, 3 * count))

    @cython.cfunc
    def read_matrices(self, array: object, count: cython.Py_ssize_t) -> Matrices:
        return cython.cast(Matrices, self.read_values(array, 9 * count))


@cython.cfunc
@cython.returns(object)
def make_array(values: cython.p_double, count: cython.Py_ssize_t) -> np.ndarray:
    """Return a (count,) copy."""
    array = np.empty(count)
    copy = write_float64(array, count)
    for index in range(count):
        copy[index] = values[index]
    return array


@cython.cfunc
@cython.returns(object)
def make_matrix_array(matrix: Matrix3) -> np.ndarray:
    array = np.empty((3, 3))
    cython.cast(Matrices, write_float64(array, 9))[0] = matrix
    return array


@cython.cfunc
@cython.returns(object)
def make_vector_array(vector: Vector3) -> np.ndarray:
    return make_array(cython.address(vector.x), 3)


@cython.cfunc
def solve_linear_system(
    matrix: cython.p_double, size: cython.Py_ssize_t, right_sides: cython.p_double, column_count: cython.Py_ssize_t
) -> cython.void:
    """Replace the (size, column_count) `right_sides` by the solution, or by zeros if `matrix` is singular.

    This is Gaussian elimination with partial pivoting. It overwrites the (size, size) `matrix`.
    """
    for pivot in range(size):
        best_row = pivot
        for row in range(pivot + 1, size):
            if fabs(matrix[row * size + pivot]) > fabs(matrix[best_row * size + pivot]):
                best_row = row
        _swap_rows(matrix, size, pivot, best_row)
        _swap_rows(right_sides, column_count, pivot, best_row)
        if not fabs(matrix[pivot * size + pivot]) > 0:
            for index in range(size * column_count):
                right_sides[index] = 0
            return
        pivot_side = right_sides + pivot * column_count
        for row in range(pivot + 1, size):
            factor = matrix[row * size + pivot] / matrix[pivot * size + pivot]
            _subtract_scaled(matrix + row * size + pivot, matrix + pivot * size + pivot, size - pivot, factor)
            _subtract_scaled(right_sides + row * column_count, pivot_side, column_count, factor)
    for pivot in range(size - 1, -1, -1):
        pivot_side = right_sides + pivot * column_count
        for column in range(column_count):
            pivot_side[column] /= matrix[pivot * size + pivot]
        for row in range(pivot):
            _subtract_scaled(right_sides + row * column_count, pivot_side, column_count, matrix[row * size + pivot])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _swap_rows(
    matrix: cython.p_double, width: cython.Py_ssize_t, first_row: cython.Py_ssize_t, second_row: cython.Py_ssize_t
) -> cython.void:
    first = matrix + first_row * width
    second = matrix + second_row * width
    for column in range(width):
        first[column], second[column] = second[column], first[column]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _subtract_scaled(
    target: cython.p_double, source: cython.p_double, count: cython.Py_ssize_t, factor: float
) -> cython.void:
    for index in range(count):
        target[index] -= factor * source[index]


@cython.cfunc
def decompose_symmetric(matrix: Matrix3) -> Eigensystem:
    vectors: Matrix3 = make_diagonal(1)
    _diagonalize(cython.address(matrix.x.x), cython.address(vectors.x.x), 3)
    values: Vector3 = Vector3(matrix.x.x, matrix.y.y, matrix.z.z)
    for _ in range(2):  # bubble sort
        if values.x < values.y:
            values = Vector3(values.y, values.x, values.z)
            vectors = Matrix3(vectors.y, vectors.x, vectors.z)
        if values.y < values.z:
            values = Vector3(values.x, values.z, values.y)
            vectors = Matrix3(vectors.x, vectors.z, vectors.y)
    return Eigensystem(values, vectors)


@cython.cfunc
def _diagonalize(matrix: cython.p_double, vectors: cython.p_double, size: cython.Py_ssize_t) -> cython.void:
    """Apply Jacobi rotations to a symmetric `matrix`. The rows of `vectors`, at first the identity, follow."""
    for _ in range(MAX_JACOBI_SWEEPS):
        is_diagonal = True
        for first in range(size):
            for second in range(first + 1, size):
                coupling = matrix[first * size + second]
                first_value = matrix[first * size + first]
                second_value = matrix[second * size + second]
                if not fabs(coupling) > 1e-16 * (fabs(first_value) + fabs(second_value)):
                    continue
                is_diagonal = False
                cotangent = (second_value - first_value) / (2 * coupling)  # of twice the angle
                tangent = 1 / (cotangent + copysign(sqrt(1 + square(cotangent)), cotangent))
                _rotate_pairs(matrix + first * size, matrix + second * size, size, 1, tangent)
                _rotate_pairs(matrix + first, matrix + second, size, size, tangent)
                _rotate_pairs(vectors + first * size, vectors + second * size, size, 1, tangent)
        if is_diagonal:
            return


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _rotate_pairs(
    first: cython.p_double, second: cython.p_double, count: cython.Py_ssize_t, stride: cython.Py_ssize_t, tangent: float
) -> cython.void:
    cosine = 1 / sqrt(1 + square(tangent))
    for index in range(count):
        first_value = first[index * stride]
        second_value = second[index * stride]
        first[index * stride] = cosine * (first_value - tangent * second_value)
        second[index * stride] = cosine * (second_value + tangent * first_value)


@cython.cfunc
def find_nearest_rotation(matrix: Matrix3) -> Matrix3:
    """Return the rotation R that maximizes trace(R^T matrix). Its quaternion is an eigenvector (Horn, 1987)."""
    symmetric = add_scaled_matrix(add_scaled_matrix(matrix, transpose(matrix), 1), make_diagonal(trace(matrix)), -1)
    skew: Vector3 = Vector3(matrix.z.y - matrix.y.z, matrix.x.z - matrix.z.x, matrix.y.x - matrix.x.y)
    form = cython.declare(cython.double[16])  # over quaternions (w, x, y, z)
    quaternions = cython.declare(cython.double[16])
    form[0] = trace(matrix)
    for row in range(3):
        form[row + 1] = form[4 * (row + 1)] = dot(skew, get_axis(row))
        for column in range(3):
            form[4 * (row + 1) + column + 1] = dot(get_axis(row), transform(symmetric, get_axis(column)))
    for index in range(16):
        quaternions[index] = index % 5 == 0
    _diagonalize(form, quaternions, 4)
    best = 0
    for index in range(1, 4):
        if form[5 * index] > form[5 * best]:
            best = index
    return _convert_quaternion(quaternions[4 * best], load_vector(cython.address(quaternions[4 * best + 1])))


@cython.cfunc
def make_rotation(vector: Vector3) -> Matrix3:
    """Return the rotation matrix of an axis-angle vector in radians."""
    angle_rad = norm(vector) + 1e-300
    return _convert_quaternion(cos(angle_rad / 2), scale(vector, sin(angle_rad / 2) / angle_rad))


@cython.cfunc
def _convert_quaternion(real: float, imaginary: Vector3) -> Matrix3:
    symmetric = add_outer(make_diagonal(square(real) - squared_norm(imaginary)), scale(imaginary, 2), imaginary)
    return add_scaled_matrix(symmetric, make_cross_matrix(imaginary), 2 * real)


@cython.cfunc
def make_frame(direction: Vector3) -> Matrix3:
    """Return a rotation that maps the unit `direction` to the z axis (Duff et al., 2017)."""
    sign = copysign(1, direction.z)
    factor = -1 / (sign + direction.z)
    product = direction.x * direction.y * factor
    return Matrix3(
        Vector3(1 + sign * square(direction.x) * factor, sign * product, -sign * direction.x),
        Vector3(product, sign + square(direction.y) * factor, -direction.y),
        direction,
    )
