# cython: infer_types=True
"""The fits of `uncalibrated_fit` and the chi-square curves of `self_calibration`, which document the models."""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        EPIPOLAR_PARAMETER_COUNT,
        HOMOGRAPHY_PARAMETER_COUNT,
        INFINITY,
        SOURCE_DIGEST,
        LeastSquares,
        Matrices,
        Matrix3,
        Parameters,
        ParametersPointer,
        Vector3,
        Vectors,
        Workspace,
        add_outer,
        add_scaled,
        add_scaled_matrix,
        cbrt,
        determinant,
        dot,
        fabs,
        invert,
        make_array,
        make_cross_matrix,
        make_diagonal,
        make_frame,
        make_matrix_array,
        multiply,
        norm,
        scale,
        scale_matrix,
        sqrt,
        square,
        squared_norm,
        subtract,
        trace,
        transform,
        transform_transposed,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

INDEPENDENT_POINT_COUNT = cython.declare(cython.double, 45)  # tracking errors are correlated; more add no information
MAX_ITERATIONS = cython.declare(cython.int, 8)
CONVERGED_CHI_SQUARE = cython.declare(cython.double, 1.0)
ROBUST_SCALE_SIGMAS = cython.declare(cython.double, 4.0)
DIFFERENCE_STEP = cython.declare(cython.double, 1e-6)


def make_epipole_basis(epipole: np.ndarray) -> np.ndarray:
    """Return the (3, 3) orthonormal rows: two tangents at the (3,) homogeneous `epipole`, and its direction."""
    workspace = Workspace()
    vector = workspace.read_vectors(epipole, 1)[0]
    return make_matrix_array(make_frame(scale(vector, 1 / norm(vector))))


def fit_model(
    points: np.ndarray, homography: np.ndarray, epipole_basis: object, prior_sigmas: np.ndarray, min_noise: float
) -> Any:
    """Return the parameters, their covariance and the noise, or None without convergence.

    This is reweighted Gauss-Newton under zero-mean priors. It minimizes the transfer error of a homography if
    `epipole_basis` is None, and the Sampson error otherwise.
    """
    count: cython.Py_ssize_t = points.shape[2]
    size = _count_parameters(epipole_basis)
    workspace = Workspace()
    coordinates = workspace.read_values(points, 4 * count)
    basis = _read_basis(workspace, epipole_basis)
    system = LeastSquares(size, count, 1 if basis else 2)
    prior_information = workspace.read_values(prior_sigmas**-2, size)
    parameters: Parameters = Parameters(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    state = cython.address(parameters.shift_x)
    if not _invert_cayley_transform(workspace.read_matrices(homography, 1)[0], state):
        return None
    step = workspace.allocate_values(size)
    for iteration in range(MAX_ITERATIONS):
        _linearize(parameters, coordinates, basis, system)
        if iteration == 0:
            system.update_squared_residuals(cython.NULL)
        variance = 2 * system.select_squared_residual(0.5) / system.dimension + square(min_noise)
        system.set_robust_weights(square(ROBUST_SCALE_SIGMAS) * variance * system.dimension)
        system.accumulate()
        prior_weight = variance * max(1.0, count / INDEPENDENT_POINT_COUNT)
        system.solve_step(prior_information, prior_weight, state, step)
        chi_square = 0.0
        for index in range(size):
            chi_square -= step[index] * (
                system.gradient[index] / prior_weight + prior_information[index] * state[index]
            )
            state[index] += step[index]
        if chi_square < CONVERGED_CHI_SQUARE:
            inverse = np.empty((size, size))
            system.invert_normal_matrix(prior_information, prior_weight, write_float64(inverse, size * size))
            return make_array(state, size), inverse * prior_weight, sqrt(variance)
        # A step along a curved valley raises all residuals for one iteration; the linear prediction is free of that.
        system.update_squared_residuals(step)
    return None


@cython.cfunc
def _count_parameters(epipole_basis: object) -> cython.Py_ssize_t:
    return HOMOGRAPHY_PARAMETER_COUNT if epipole_basis is None else EPIPOLAR_PARAMETER_COUNT


@cython.cfunc
def _read_basis(workspace: Workspace, epipole_basis: object) -> Matrices:
    if epipole_basis is None:
        return cython.NULL
    return workspace.read_matrices(epipole_basis, 1)


@cython.cfunc
def _make_homography(parameters: Parameters) -> Matrix3:
    generator: Matrix3 = Matrix3(
        Vector3(parameters.zoom, parameters.shear - parameters.roll, parameters.shift_x),
        Vector3(parameters.roll, parameters.zoom + parameters.stretch, parameters.shift_y),
        Vector3(parameters.perspective_x, parameters.perspective_y, 0),
    )
    identity = make_diagonal(1)
    return multiply(invert(add_scaled_matrix(identity, generator, -0.5)), add_scaled_matrix(identity, generator, 0.5))


@cython.cfunc
def _invert_cayley_transform(homography: Matrix3, state: cython.p_double) -> cython.bint:
    """Set the first eight parameters. Return False from a rotation of 90 degrees; the transform is singular at 180."""
    normalized = scale_matrix(homography, 1 / cbrt(determinant(homography)))
    identity = make_diagonal(1)
    ratio = multiply(add_scaled_matrix(normalized, identity, -1), invert(add_scaled_matrix(normalized, identity, 1)))
    generator = scale_matrix(add_scaled_matrix(ratio, identity, -ratio.z.z), 2)
    parameters = cython.cast(ParametersPointer, state)
    parameters.shift_x = generator.x.z
    parameters.shift_y = generator.y.z
    parameters.perspective_x = generator.z.x
    parameters.perspective_y = generator.z.y
    parameters.roll = generator.y.x
    parameters.zoom = generator.x.x
    parameters.stretch = generator.y.y - generator.x.x
    parameters.shear = generator.x.y + generator.y.x
    return 1 < trace(normalized) < INFINITY


@cython.cfunc
def _perturb_parameter(parameters: Parameters, index: cython.Py_ssize_t) -> Parameters:
    cython.address(parameters.shift_x)[index] += DIFFERENCE_STEP
    return parameters


@cython.cfunc
def _linearize(parameters: Parameters, points: cython.p_double, basis: Matrices, system: LeastSquares) -> cython.void:
    """Set the residuals, and the Jacobian by forward differences."""
    row_count = system.point_count * system.dimension
    _compute_residuals(parameters, points, basis, system.point_count, system.residuals)
    for index in range(system.parameter_count):
        column = system.jacobian + index * row_count
        _compute_residuals(_perturb_parameter(parameters, index), points, basis, system.point_count, column)
        for row in range(row_count):
            column[row] = (column[row] - system.residuals[row]) * (1 / DIFFERENCE_STEP)


@cython.cfunc
def _compute_residuals(
    parameters: Parameters,
    points: cython.p_double,
    basis: Matrices,
    count: cython.Py_ssize_t,
    residuals: cython.p_double,
) -> cython.void:
    """Set (count,) Sampson errors or, without a `basis`, (count, 2) transfer errors in the distorted second image."""
    matrix = _make_homography(parameters)
    if basis:
        epipole = transform_transposed(basis[0], Vector3(parameters.epipole_x, parameters.epipole_y, 1))
        matrix = multiply(make_cross_matrix(epipole), matrix)
    for index in range(count):
        first = _make_ray(parameters, points[index], points[count + index])
        second = _make_ray(parameters, points[2 * count + index], points[3 * count + index])
        mapped = transform(matrix, first)
        if basis:
            squared_gradient = _compute_squared_gradient(transform_transposed(matrix, second), first, parameters.radial)
            squared_gradient += _compute_squared_gradient(mapped, second, parameters.radial)
            residuals[index] = dot(second, mapped) / sqrt(squared_gradient + 1e-12)
        else:
            discriminant = square(mapped.z) - 4 * parameters.radial * (square(mapped.x) + square(mapped.y))
            inverse_depth = 1 / max((mapped.z + sqrt(fabs(discriminant))) / 2, 1e-3)
            residuals[2 * index] = mapped.x * inverse_depth - second.x
            residuals[2 * index + 1] = mapped.y * inverse_depth - second.y


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _make_ray(parameters: Parameters, x: float, y: float) -> Vector3:
    x -= parameters.centre_x
    y -= parameters.centre_y
    return Vector3(x, y, 1 + parameters.radial * (square(x) + square(y)))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_squared_gradient(line: Vector3, ray: Vector3, radial: float) -> cython.double:
    """Return the squared norm of the derivative of line . ray by the ray's image coordinates."""
    gradient = add_scaled(line, ray, 2 * radial * line.z)
    return square(gradient.x) + square(gradient.y)


def compute_chi_squares(
    fit: Any, inverse_squared_focals: np.ndarray, model_sigma_steps: float, extra_sigma: float
) -> np.ndarray:
    """Return the (k,) chi-squares of an UncalibratedFit's two constraints on the focal length.

    Args:
        inverse_squared_focals: (k,) a grid of f^-2, followed by one node that has no model error.
        model_sigma_steps: The sigma of the model's error in the focal length, in steps of that grid.
        extra_sigma: A further error of each constraint.
    """
    node_count = len(inverse_squared_focals)
    size = _count_parameters(fit.epipole_basis)
    workspace = Workspace()
    nodes = workspace.read_values(inverse_squared_focals, node_count)
    covariance = workspace.read_values(fit.covariance, size * size)
    basis = _read_basis(workspace, fit.epipole_basis)
    parameters: Parameters = Parameters(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    given_parameters = workspace.read_values(fit.parameters, size)
    for index in range(size):
        cython.address(parameters.shift_x)[index] = given_parameters[index]
    values = workspace.allocate_vectors(node_count)
    perturbed = workspace.allocate_vectors(size * node_count)
    _compute_constraints(parameters, basis, nodes, node_count, values)
    for index in range(size):
        _compute_constraints(
            _perturb_parameter(parameters, index), basis, nodes, node_count, perturbed + index * node_count
        )

    result = np.empty(node_count)
    chi_squares = write_float64(result, node_count)
    derivatives = workspace.allocate_vectors(size)
    for node in range(node_count):
        for index in range(size):
            derivatives[index] = scale(
                subtract(perturbed[index * node_count + node], values[node]), 1 / DIFFERENCE_STEP
            )
        variance = square(extra_sigma) + 1e-12
        if node < node_count - 1:
            before = max(node - 1, 0)
            after = min(node + 1, node_count - 2)
            variance += squared_norm(
                scale(subtract(values[after], values[before]), model_sigma_steps / (after - before))
            )
        scatter = add_scaled_matrix(_propagate_covariance(covariance, derivatives, size), make_diagonal(variance), 1)
        chi_squares[node] = dot(values[node], transform(invert(scatter), values[node]))
    return result


@cython.cfunc
def _propagate_covariance(covariance: cython.p_double, derivatives: Vectors, size: cython.Py_ssize_t) -> Matrix3:
    scatter = make_diagonal(0)
    for row in range(size):
        total: Vector3 = Vector3(0, 0, 0)
        for column in range(size):
            total = add_scaled(total, derivatives[column], covariance[row * size + column])
        scatter = add_outer(scatter, derivatives[row], total)
    return scatter


@cython.cfunc
def _compute_constraints(
    parameters: Parameters, basis: Matrices, nodes: cython.p_double, node_count: cython.Py_ssize_t, constraints: Vectors
) -> cython.void:
    """Set x and y of `constraints` to Kruppa's equations or, without a `basis`, to those of a rotation."""
    if not basis:
        perspective: Vector3 = Vector3(parameters.perspective_x, parameters.perspective_y, 0)
        for node in range(node_count):
            constraints[node] = add_scaled(perspective, Vector3(parameters.shift_x, parameters.shift_y, 0), nodes[node])
        return
    parameters.zoom = parameters.stretch = parameters.shear = 0
    homography = _make_homography(parameters)
    first_line = add_scaled(basis.x, basis.z, -parameters.epipole_x)
    second_line = add_scaled(basis.y, basis.z, -parameters.epipole_y)
    first_mapped = transform_transposed(homography, first_line)
    second_mapped = transform_transposed(homography, second_line)
    for node in range(node_count):
        constraints[node] = subtract(
            _compute_conic_shape(first_mapped, second_mapped, nodes[node]),
            _compute_conic_shape(first_line, second_line, nodes[node]),
        )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_conic_shape(first: Vector3, second: Vector3, inverse_squared_focal: float) -> Vector3:
    """Return the two scale-invariant terms of L W L^T, for the pair of lines L and W = diag(1, 1, f^-2)."""
    first_weighted: Vector3 = Vector3(first.x, first.y, first.z * inverse_squared_focal)
    first_term = dot(first_weighted, first)
    second_term = dot(Vector3(second.x, second.y, second.z * inverse_squared_focal), second)
    shape: Vector3 = Vector3(first_term - second_term, 2 * dot(first_weighted, second), 0)
    return scale(shape, 1 / (first_term + second_term + 1e-12))
