# cython: infer_types=True
"""Order statistics and iteratively reweighted least squares."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        INFINITY,
        MAX_PARAMETER_COUNT,
        SOURCE_DIGEST,
        Workspace,
        read_uint8,
        solve_linear_system,
        square,
        write_float64,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)


def compute_quantile(values: np.ndarray, fraction: float, mask: object = None) -> float:
    """Return the element of rank floor(n * fraction) among (n,) values, or among those that a bool `mask` selects.

    NaN counts as infinity.
    """
    if not 0 <= fraction <= 1:
        raise ValueError(f"the fraction of a quantile is {fraction}; expected 0 to 1")
    workspace = Workspace()
    count: cython.Py_ssize_t = 0
    scratch = workspace.read_selected(values, mask, cython.address(count))
    return select_quantile(scratch, count, fraction)


def compute_quartiles(values: np.ndarray, mask: object = None) -> tuple:
    """Return the 0.25, 0.5 and 0.75 quantiles; see `compute_quantile`."""
    workspace = Workspace()
    count: cython.Py_ssize_t = 0
    scratch = workspace.read_selected(values, mask, cython.address(count))
    return (
        select_quantile(scratch, count, 0.25),
        select_quantile(scratch, count, 0.5),
        select_quantile(scratch, count, 0.75),
    )


def apply_threshold(value_array: np.ndarray, threshold: float, mask: object = None) -> tuple:
    """Return the (n,) mask of the values from `threshold` up that a bool `mask` selects, if any, and their count."""
    count = len(value_array)
    workspace = Workspace()
    values = workspace.read_values(value_array, count)
    is_selected: cython.p_uchar = cython.NULL
    if mask is not None:
        is_selected = read_uint8(mask, count)
    result = np.empty(count, np.bool_)
    is_above = write_uint8(result, count)
    above_count: cython.Py_ssize_t = 0
    for index in range(count):
        is_above[index] = (values[index] >= threshold) & (not is_selected or is_selected[index] != 0)
        above_count += is_above[index]
    return result, above_count


def compute_robust_weights(squared_residuals: np.ndarray, squared_scale: float, mask: np.ndarray) -> np.ndarray:
    """Return the (n,) Geman-McClure weights of (n,) squared residuals; zero outside the bool `mask`."""
    count = len(squared_residuals)
    workspace = Workspace()
    values = workspace.read_values(squared_residuals, count)
    is_selected = read_uint8(mask, count)
    result = np.empty(count)
    weights = write_float64(result, count)
    for index in range(count):
        weights[index] = compute_robust_weight(values[index], squared_scale) if is_selected[index] else 0
    return result


@cython.cclass
class QuantileSelector:
    """Selects from a copy of up to `capacity` values."""

    def __init__(self, capacity: cython.Py_ssize_t) -> None:
        self._workspace = Workspace()
        self._scratch = self._workspace.allocate_values(capacity)

    @cython.cfunc
    def select(self, values: cython.p_double, count: cython.Py_ssize_t, fraction: float) -> cython.double:
        """Return the element of rank floor(count * fraction)."""
        scratch = self._scratch
        for index in range(count):
            scratch[index] = values[index]
        return select_quantile(scratch, count, fraction)


@cython.cfunc
def select_quantile(scratch: cython.p_double, count: cython.Py_ssize_t, fraction: float) -> cython.double:
    """Return the element of rank floor(count * fraction), and reorder `scratch`: quickselect with random pivots."""
    if count == 0:
        raise ValueError("cannot select a quantile of 0 values; expected at least 1")
    for index in range(count):
        scratch[index] = scratch[index] if scratch[index] < INFINITY else INFINITY
    rank: cython.Py_ssize_t = min(cython.cast(cython.Py_ssize_t, count * fraction), count - 1)
    random_state: cython.uint = 1
    while True:
        random_state = 1664525 * random_state + 1013904223
        pivot = scratch[(cython.cast(cython.ulonglong, random_state) * count) >> 32]
        skipped_count = _partition(scratch, count, pivot, False)
        if rank < skipped_count:
            count = skipped_count
            continue
        skipped_count += _partition(scratch + skipped_count, count - skipped_count, pivot, True)
        if rank < skipped_count:
            return pivot
        scratch += skipped_count
        count -= skipped_count
        rank -= skipped_count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _partition(
    values: cython.p_double, count: cython.Py_ssize_t, pivot: float, is_inclusive: cython.bint
) -> cython.Py_ssize_t:
    """Move the values below `pivot` to the front, and return their count. It has no branch to mispredict."""
    front_count: cython.Py_ssize_t = 0
    for index in range(count):
        value = values[index]
        values[index] = values[front_count]
        values[front_count] = value
        front_count += value <= pivot if is_inclusive else value < pivot
    return front_count


@cython.cfunc
def compute_robust_weight(squared_residual: float, squared_scale: float) -> cython.double:
    """Return the Geman-McClure weight: 1 at zero and 0.25 at `squared_scale`."""
    return square(squared_scale / (squared_scale + squared_residual))


@cython.cfunc
def sum_products(first: cython.p_double, second: cython.p_double, count: cython.Py_ssize_t) -> cython.double:
    """Return the dot product. The independent partial sums let the compiler vectorize it."""
    partial_sums = cython.declare(cython.double[8])
    for lane in range(8):
        partial_sums[lane] = 0
    for block in range(count // 8):
        for lane in range(8):
            partial_sums[lane] += first[8 * block + lane] * second[8 * block + lane]
    total = 0.0
    for index in range(count - count % 8, count):
        total += first[index] * second[index]
    for lane in range(8):
        total += partial_sums[lane]
    return total


@cython.cclass
class LeastSquares:
    """The linearization of a weighted least-squares problem with `dimension` residuals for each point.

    The caller fills `jacobian` and `residuals`, and may lower `parameter_count` to hold the last parameters fixed.
    A prior has a mean of zero and the diagonal information `prior_weight * prior_information`.

    Attributes:
        jacobian: (parameter_count, point_count, dimension).
        residuals: (point_count, dimension).
        squared_residuals, weights: (point_count,).
        gradient, cost: J^T W r and r^T W r, as of `accumulate`.
    """

    if False:  # for mypy: the .pxd file declares these as C arrays
        gradient: cython.p_double
        _normal_matrix: cython.p_double
        _factored_matrix: cython.p_double

    def __init__(
        self, parameter_count: cython.Py_ssize_t, point_count: cython.Py_ssize_t, dimension: cython.Py_ssize_t
    ) -> None:
        assert 0 <= parameter_count <= MAX_PARAMETER_COUNT
        self.parameter_count = parameter_count
        self.point_count = point_count
        self.dimension = dimension
        self._workspace = Workspace()
        self._selector = QuantileSelector(point_count)
        self._scratch = self._workspace.allocate_values(2 * point_count * dimension)
        self.jacobian = self._workspace.allocate_values(parameter_count * point_count * dimension)
        self.residuals = self._workspace.allocate_values(point_count * dimension)
        self.squared_residuals = self._workspace.allocate_values(point_count)
        self.weights = self._workspace.allocate_values(point_count)

    @cython.cfunc
    def update_squared_residuals(self, step: cython.p_double) -> cython.void:
        """Set `squared_residuals` to the linear prediction after `step`, which is NULL for no step."""
        row_count = self.point_count * self.dimension
        predicted = self._scratch
        for row in range(row_count):
            predicted[row] = self.residuals[row]
        for parameter in range(self.parameter_count if step else 0):
            column = self.jacobian + parameter * row_count
            increment = step[parameter]
            for row in range(row_count):
                predicted[row] += increment * column[row]
        for index in range(self.point_count):
            total = 0.0
            for axis in range(self.dimension):
                total += square(predicted[index * self.dimension + axis])
            self.squared_residuals[index] = total

    @cython.cfunc
    def select_squared_residual(self, fraction: float) -> cython.double:
        """Return a quantile of `squared_residuals`."""
        return self._selector.select(self.squared_residuals, self.point_count, fraction)

    @cython.cfunc
    def set_robust_weights(self, squared_scale: float) -> cython.void:
        for index in range(self.point_count):
            self.weights[index] = compute_robust_weight(self.squared_residuals[index], squared_scale)

    @cython.cfunc
    def accumulate(self) -> cython.void:
        """Form the normal equations."""
        size = self.parameter_count
        row_count = self.point_count * self.dimension
        row_weights = self._scratch
        weighted = self._scratch + row_count
        for index in range(self.point_count):
            for axis in range(self.dimension):
                row_weights[index * self.dimension + axis] = self.weights[index]
        for parameter in range(size):
            _multiply_elements(row_weights, self.jacobian + parameter * row_count, row_count, weighted)
            self.gradient[parameter] = sum_products(weighted, self.residuals, row_count)
            for other in range(parameter + 1):
                product = sum_products(weighted, self.jacobian + other * row_count, row_count)
                self._normal_matrix[parameter * size + other] = self._normal_matrix[other * size + parameter] = product
        _multiply_elements(row_weights, self.residuals, row_count, weighted)
        self.cost = sum_products(weighted, self.residuals, row_count)

    @cython.cfunc
    def solve_step(
        self, prior_information: cython.p_double, prior_weight: float, state: cython.p_double, step: cython.p_double
    ) -> cython.void:
        """Set `step` to the Gauss-Newton step from `state`."""
        for parameter in range(self.parameter_count):
            step[parameter] = -self.gradient[parameter] - prior_weight * prior_information[parameter] * state[parameter]
        self._solve(prior_information, prior_weight, step, 1)

    @cython.cfunc
    def invert_normal_matrix(
        self, prior_information: cython.p_double, prior_weight: float, inverse: cython.p_double
    ) -> cython.void:
        """Set the (parameter_count, parameter_count) `inverse`."""
        size = self.parameter_count
        for row in range(size):
            for column in range(size):
                inverse[row * size + column] = row == column
        self._solve(prior_information, prior_weight, inverse, size)

    @cython.cfunc
    def _solve(
        self,
        prior_information: cython.p_double,
        prior_weight: float,
        right_sides: cython.p_double,
        column_count: cython.Py_ssize_t,
    ) -> cython.void:
        size = self.parameter_count
        matrix: cython.p_double = self._factored_matrix
        for index in range(size * size):
            matrix[index] = self._normal_matrix[index]
        for parameter in range(size):
            matrix[parameter * size + parameter] += prior_weight * prior_information[parameter]
        solve_linear_system(matrix, size, right_sides, column_count)


@cython.cfunc
def _multiply_elements(
    first: cython.p_double, second: cython.p_double, count: cython.Py_ssize_t, products: cython.p_double
) -> cython.void:
    for index in range(count):
        products[index] = first[index] * second[index]
