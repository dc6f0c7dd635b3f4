# cython: infer_types=True
"""The rotation fits of `rotation_fit`, which documents their arguments."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        LENS,
        ROTATION,
        SHUTTER_DIFFERENCE,
        SHUTTER_SUM,
        SOURCE_DIGEST,
        STATE_SIZE,
        WARP,
        CorrectedBearing,
        LeastSquares,
        Matrix3,
        QuantileSelector,
        Vector3,
        Vectors,
        Workspace,
        add_outer,
        add_scaled,
        compute_robust_weight,
        cross,
        differentiate_by_zoom,
        dot,
        exp,
        fabs,
        find_nearest_rotation,
        get_axis,
        load_vector,
        make_array,
        make_diagonal,
        make_matrix_array,
        make_rotation,
        multiply,
        norm,
        reject,
        scale,
        sqrt,
        square,
        squared_norm,
        subtract,
        sum_products,
        transform,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

# The residual quantile that sets the robust scale. It is below 0.5 so that a large moving object cannot bias a fit.
SCALE_QUANTILE = cython.declare(cython.double, 0.4)
MAX_LENS_CORRECTION = cython.declare(cython.double, 2.3)
MAX_LENS_STEP = cython.declare(cython.double, 0.7)
MAX_LINEAR_LENS_STEP = cython.declare(cython.double, 0.04)  # the linearization holds, so one step suffices
MIN_COST_REDUCTION = cython.declare(cython.double, 0.3)
ROTATION_SIGMA_RAD = cython.declare(cython.double, 1e3)
FREE_SHUTTER_SIGMA_RAD = cython.declare(cython.double, 0.05)
IMAGE_WARP_SIGMA = cython.declare(cython.double, 0.3)
# Calibration errors are correlated across the image, so the priors are weighed against this many points, not n.
EFFECTIVE_POINT_COUNT = cython.declare(cython.double, 12)
MAX_ITERATIONS = cython.declare(cython.int, 8)


def project_to_rotation(matrix: np.ndarray) -> np.ndarray:
    """Return the rotation nearest to a (3, 3) matrix in the Frobenius norm."""
    workspace = Workspace()
    return make_matrix_array(find_nearest_rotation(workspace.read_matrices(matrix, 1)[0]))


def fit_rotation(
    first_bearings: np.ndarray, second_bearings: np.ndarray, initial_weights: np.ndarray, noise_floor_rad: float
) -> tuple:
    """Return the fields of a RotationFit."""
    count = len(first_bearings)
    workspace = Workspace()
    first = workspace.read_vectors(first_bearings, count)
    second = workspace.read_vectors(second_bearings, count)
    given_weights = workspace.read_values(initial_weights, count)
    weights = workspace.allocate_values(count)
    result = np.empty(count)
    squared_residuals = write_float64(result, count)
    total_weight = 0.0
    for index in range(count):
        weights[index] = given_weights[index] + 1e-6
        total_weight += weights[index]
    rotation = _solve_kabsch(first, second, weights, count, squared_residuals)
    if sum_products(weights, squared_residuals, count) > total_weight * square(5 * noise_floor_rad):
        quantile = QuantileSelector(count).select(squared_residuals, count, SCALE_QUANTILE)
        for index in range(count):
            weights[index] = compute_robust_weight(squared_residuals[index], 3 * (quantile + square(noise_floor_rad)))
        rotation = _solve_kabsch(first, second, weights, count, squared_residuals)
    return make_matrix_array(rotation), result


@cython.cfunc
def _solve_kabsch(
    first: Vectors,
    second: Vectors,
    weights: cython.p_double,
    count: cython.Py_ssize_t,
    squared_residuals: cython.p_double,
) -> Matrix3:
    correlation = make_diagonal(0)
    for index in range(count):
        correlation = add_outer(correlation, scale(second[index], weights[index]), first[index])
    rotation = find_nearest_rotation(correlation)
    for index in range(count):
        squared_residuals[index] = squared_norm(subtract(second[index], transform(rotation, first[index])))
    return rotation


@cython.final
@cython.cclass
class IntrinsicsProblem:
    """A rotation with free intrinsics and rolling shutter. Call `fit` first: the others use its last linearization.

    Args:
        row_scale: The focal length divided by the image height.
        lens_sigmas: The prior sigmas of the three lens values.
    """

    _workspace: Workspace
    _system: LeastSquares
    _first: Vectors
    _second: Vectors
    _rotation: Matrix3
    _row_scale: cython.double
    _noise_floor_rad: cython.double
    _prior_weight: cython.double
    _prior_information: cython.p_double
    _state: cython.p_double  # of the last linearization
    _step: cython.p_double

    def __init__(
        self,
        first_bearings: np.ndarray,
        second_bearings: np.ndarray,
        rotation: np.ndarray,
        row_scale: float,
        lens_sigmas: tuple,
        readout_rotation_rad: float,
        noise_floor_rad: float,
    ) -> None:
        count = len(first_bearings)
        self._workspace = Workspace()
        self._system = LeastSquares(STATE_SIZE, count, 3)
        self._first = self._workspace.read_vectors(first_bearings, count)
        self._second = self._workspace.read_vectors(second_bearings, count)
        self._rotation = self._workspace.read_matrices(rotation, 1)[0]
        self._row_scale = row_scale
        self._noise_floor_rad = noise_floor_rad
        self._state = self._workspace.allocate_values(STATE_SIZE)
        self._step = self._workspace.allocate_values(STATE_SIZE)
        self._prior_information = self._workspace.allocate_values(STATE_SIZE)
        shutter_rad = readout_rotation_rad + 1e-4
        for axis in range(3):
            self._prior_information[LENS + axis] = 1 / square(lens_sigmas[axis])
            self._prior_information[ROTATION + axis] = 1 / square(ROTATION_SIGMA_RAD)
            self._prior_information[SHUTTER_SUM + axis] = 1 / square(shutter_rad / 4)
            self._prior_information[SHUTTER_DIFFERENCE + axis] = 1 / square(shutter_rad / 2)
            self._prior_information[WARP + axis] = 1 / square(IMAGE_WARP_SIGMA)

    def fit(self) -> tuple:
        """Return the (n,) squared residuals, the Mahalanobis distance from the prior, and the log focal ratio."""
        system = self._system
        system.parameter_count = WARP
        state = self._workspace.allocate_values(STATE_SIZE)
        for _ in range(MAX_ITERATIONS):
            for parameter in range(WARP):
                self._state[parameter] = state[parameter]
            for index in range(system.point_count):
                self._linearize_point(index)
            system.update_squared_residuals(cython.NULL)
            self._solve_reweighted(self._step)
            lens_step = _apply_step(state, self._step)
            cost_reduction = -sum_products(self._step, system.gradient, WARP)
            if lens_step < MAX_LINEAR_LENS_STEP or cost_reduction < MIN_COST_REDUCTION * system.cost:
                break
            self._rotation = multiply(make_rotation(load_vector(self._step + ROTATION)), self._rotation)
        squared_distance = 0.0
        for parameter in range(WARP):
            squared_distance += self._prior_information[parameter] * square(state[parameter])
        return self._predict_squared_residuals(self._step), sqrt(squared_distance), -state[LENS]

    def fit_free_shutter(self) -> np.ndarray:
        """Return the (n,) squared residuals under a wider rolling shutter prior. Call it before `fit_image_warp`."""
        step = self._workspace.allocate_values(WARP)
        prior_information = self._workspace.allocate_values(WARP)
        for parameter in range(WARP):
            prior_information[parameter] = self._prior_information[parameter]
        for parameter in range(SHUTTER_SUM, WARP):
            prior_information[parameter] = min(prior_information[parameter], 1 / square(FREE_SHUTTER_SIGMA_RAD))
        self._system.solve_step(prior_information, self._prior_weight, self._state, step)
        return self._predict_squared_residuals(step)

    def fit_image_warp(self) -> tuple:
        """Return the (n,) squared residuals and the log zoom, with zoom and digital stabilisation allowed."""
        step = self._workspace.allocate_values(STATE_SIZE)
        self._system.update_squared_residuals(self._step)
        self._system.parameter_count = STATE_SIZE
        for _ in range(2):
            self._solve_reweighted(step)
            squared_residuals = self._predict_squared_residuals(step)
        return squared_residuals, -step[WARP + 2]

    @cython.cfunc
    def _solve_reweighted(self, step: cython.p_double) -> cython.void:
        system = self._system
        squared_scale = system.select_squared_residual(SCALE_QUANTILE) + square(self._noise_floor_rad)
        system.set_robust_weights(6 * squared_scale)
        system.accumulate()
        self._prior_weight = squared_scale * system.point_count / EFFECTIVE_POINT_COUNT
        system.solve_step(self._prior_information, self._prior_weight, self._state, step)

    @cython.cfunc
    @cython.returns(object)
    def _predict_squared_residuals(self, step: cython.p_double) -> np.ndarray:
        self._system.update_squared_residuals(step)
        return make_array(self._system.squared_residuals, self._system.point_count)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _linearize_point(self, index: cython.Py_ssize_t) -> cython.void:
        """Set one point's residual and derivatives."""
        first = _correct_bearing(self._first[index], load_vector(self._state + LENS))
        second = _correct_bearing(self._second[index], load_vector(self._state + LENS))
        first_row = self._row_scale * self._first[index].y / max(self._first[index].z, 0.5)
        second_row = self._row_scale * self._second[index].y / max(self._second[index].z, 0.5)
        shutter_rotation = add_scaled(
            scale(load_vector(self._state + SHUTTER_SUM), second_row + first_row),
            load_vector(self._state + SHUTTER_DIFFERENCE),
            second_row - first_row,
        )
        rotated = transform(self._rotation, first.direction)
        residual = add_scaled(subtract(second.direction, rotated), cross(rotated, shutter_rotation), 1)

        # Residuals are scaled to the image plane; otherwise a longer focal length would reduce all of them.
        image_scale = second.image_scale
        by_first_gain = scale(transform(self._rotation, first.gain_derivative), -image_scale)
        by_second_gain = scale(add_scaled(second.gain_derivative, residual, -square(second.direction.z)), image_scale)
        cython.cast(Vectors, self._system.residuals)[index] = scale(residual, image_scale)
        derivatives = cython.cast(Vectors, self._system.jacobian) + index
        stride = self._system.point_count
        for axis in range(3):
            unit = get_axis(axis)
            derivatives[(LENS + axis) * stride] = add_scaled(
                scale(by_first_gain, dot(first.radial_basis, unit)), by_second_gain, dot(second.radial_basis, unit)
            )
            by_rotation = scale(cross(rotated, unit), image_scale)
            derivatives[(ROTATION + axis) * stride] = by_rotation
            derivatives[(SHUTTER_SUM + axis) * stride] = scale(by_rotation, second_row + first_row)
            derivatives[(SHUTTER_DIFFERENCE + axis) * stride] = scale(by_rotation, second_row - first_row)
        for axis in range(2):
            derivatives[(WARP + axis) * stride] = scale(reject(get_axis(axis), second.direction), self._second[index].z)
        derivatives[(WARP + 2) * stride] = scale(second.gain_derivative, image_scale)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _correct_bearing(bearing: Vector3, lens: Vector3) -> CorrectedBearing:
    squared_sine = 1 - square(bearing.z)
    radial_basis: Vector3 = Vector3(1, squared_sine, square(squared_sine))
    gain = exp(dot(lens, radial_basis))
    ray: Vector3 = Vector3(gain * bearing.x, gain * bearing.y, bearing.z)
    direction = scale(ray, 1 / norm(ray))
    return CorrectedBearing(direction, differentiate_by_zoom(direction), radial_basis, norm(ray) / gain)


@cython.cfunc
def _apply_step(state: cython.p_double, step: cython.p_double) -> cython.double:
    """Shorten `step` to MAX_LENS_STEP and add it to `state`, except the rotation. Return its largest lens value."""
    lens_step = max(fabs(step[LENS]), fabs(step[LENS + 1]), fabs(step[LENS + 2]))
    for parameter in range(WARP):
        step[parameter] /= max(1.0, lens_step / MAX_LENS_STEP)
        state[parameter] += step[parameter]
    for axis in range(3):
        state[LENS + axis] = min(max(state[LENS + axis], -MAX_LENS_CORRECTION), MAX_LENS_CORRECTION)
        state[ROTATION + axis] = 0
    return min(lens_step, MAX_LENS_STEP)
