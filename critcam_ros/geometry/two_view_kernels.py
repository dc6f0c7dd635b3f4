# cython: infer_types=True
"""The iteration of `two_view_adjustment`, which describes the rectified frames."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        POSE_SIZE,
        SOURCE_DIGEST,
        LeastSquares,
        Matrices,
        Matrix3,
        RectifiedPoint,
        RectifiedPoints,
        Vector3,
        Workspace,
        add_outer,
        copysign,
        cross,
        fabs,
        load_vector,
        make_array,
        make_diagonal,
        make_frame,
        make_matrix_array,
        make_rotation,
        make_vector_array,
        multiply,
        norm,
        scale,
        sqrt,
        square,
        sum_products,
        transform,
        transpose,
        write_float64,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MAD_TO_SIGMA = cython.declare(cython.double, 1.4826)
MIN_PROJECTED_COSINE = cython.declare(cython.double, 0.25)
MAX_ITERATIONS = cython.declare(cython.int, 6)
MAX_STEP_RAD = cython.declare(cython.double, 0.3)
CONVERGENCE_CHI_SQUARE = cython.declare(cython.double, 8)  # of a step; that of the pose error itself has a mean of 5


def project_to_image_planes(first_bearings: np.ndarray, second_bearings: np.ndarray) -> tuple:
    """Return the (m, 2) points on z = 1 of the (n, 3) bearing pairs that lie well in front of both cameras.

    The third result is the (3, 3) sum of second first^T over those pairs.
    """
    count = len(first_bearings)
    workspace = Workspace()
    first = workspace.read_vectors(first_bearings, count)
    second = workspace.read_vectors(second_bearings, count)
    points = np.empty((2, count, 2))
    first_points = write_float64(points, 4 * count)
    second_points = first_points + 2 * count
    correlation = make_diagonal(0)
    row: cython.Py_ssize_t = 0
    for index in range(count):
        if first[index].z > MIN_PROJECTED_COSINE and second[index].z > MIN_PROJECTED_COSINE:
            first_points[2 * row] = first[index].x / first[index].z
            first_points[2 * row + 1] = first[index].y / first[index].z
            second_points[2 * row] = second[index].x / second[index].z
            second_points[2 * row + 1] = second[index].y / second[index].z
            correlation = add_outer(correlation, second[index], first[index])
            row += 1
    return points[0, :row], points[1, :row], make_matrix_array(correlation)


def make_rectifying_frames(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the (2, 3, 3) rotations from either camera to its rectified frame, for x2 = rotation x1 + translation."""
    workspace = Workspace()
    inverse_rotation = transpose(workspace.read_matrices(rotation, 1)[0])
    offset = transform(inverse_rotation, workspace.read_vectors(translation, 1)[0])
    first_frame = make_frame(scale(offset, -1 / norm(offset)))
    return _stack_frames(first_frame, multiply(first_frame, inverse_rotation))


@cython.cfunc
@cython.returns(object)
def _stack_frames(first_frame: Matrix3, second_frame: Matrix3) -> np.ndarray:
    array = np.empty((2, 3, 3))
    frames = cython.cast(Matrices, write_float64(array, 18))
    frames[0] = first_frame
    frames[1] = second_frame
    return array


@cython.cclass
class RectifiedBearings:
    """Two views' (n, 3) unit bearings in the (2, 3, 3) `frames`, whose z axis is the baseline."""

    def __init__(self, first_bearings: np.ndarray, second_bearings: np.ndarray, frames: np.ndarray) -> None:
        self._workspace = Workspace()
        self.count = len(first_bearings)
        self.first = self._workspace.read_vectors(first_bearings, self.count)
        self.second = self._workspace.read_vectors(second_bearings, self.count)
        matrices = self._workspace.read_matrices(frames, 2)
        self.first_frame = matrices[0]
        self.second_frame = matrices[1]
        value_count = self.count * cython.sizeof(RectifiedPoint) // cython.sizeof(cython.double)
        self.points = cython.cast(RectifiedPoints, self._workspace.allocate_values(value_count))
        self._rectify()

    def get_frames(self) -> np.ndarray:
        """Return the current (2, 3, 3) frames."""
        return _stack_frames(self.first_frame, self.second_frame)

    def compute_pose(self) -> tuple:
        """Return the (3, 3) R and the (3,) unit t of x2 = R x1 + t."""
        rotation = multiply(transpose(self.second_frame), self.first_frame)
        return make_matrix_array(rotation), make_vector_array(scale(self.second_frame.z, -1))

    def find_inliers(self, max_squared_residual: float) -> np.ndarray:
        """Return the (n,) mask of the correspondences whose squared residual is below the limit, in rad^2."""
        result = np.empty(self.count, np.bool_)
        is_inlier = write_uint8(result, self.count)
        for index in range(self.count):
            is_inlier[index] = square(self.points[index].residual) < max_squared_residual
        return result

    def compute_inverse_depths(self) -> np.ndarray:
        """Return the (n,) signed inverse distances from the first camera, for a baseline of 1."""
        result = np.empty(self.count)
        inverse_depths = write_float64(result, self.count)
        for index in range(self.count):
            inverse_depths[index] = self.points[index].parallax / (self.points[index].second_sin + 1e-9)
        return result

    def is_reversed(self) -> bool:
        """Return whether the points lie behind the cameras. Far points, whose sign is noise, have little weight."""
        total = 0.0
        for index in range(self.count):
            total += copysign(sqrt(fabs(self.points[index].parallax)), self.points[index].parallax)
        return total < 0

    def compute_cost(self, max_error_rad: float) -> float:
        """Return the mean truncated squared error, under the better sign of the baseline.

        A point behind the cameras has the error of a point at infinity.
        """
        sign = -1.0 if self.is_reversed() else 1.0
        total = 0.0
        for index in range(self.count):
            point = self.points[index]
            cheirality_error = min(sign * point.parallax, 0.0)
            total += min(square(point.residual) + 0.5 * square(cheirality_error), square(max_error_rad))
        return total / self.count

    def reverse_baseline(self) -> None:
        """Negate the translation."""
        half_turn: Matrix3 = Matrix3(Vector3(1, 0, 0), Vector3(0, -1, 0), Vector3(0, 0, -1))
        self.first_frame = multiply(half_turn, self.first_frame)
        self.second_frame = multiply(half_turn, self.second_frame)
        self._rectify()

    def adjust(self, noise_floor_rad: float) -> tuple:
        """Run iteratively reweighted Gauss-Newton on the frames, and return the last fields of an AdjustmentResult.

        Each iteration estimates the noise from the residuals, with `noise_floor_rad` as the lower bound.
        """
        count = self.count
        system = LeastSquares(POSE_SIZE, count, 1)
        step = self._workspace.allocate_values(POSE_SIZE)
        zero_state = self._workspace.allocate_values(POSE_SIZE)
        # Each angle has a prior with a sigma of 1 rad: under pure rotation the baseline direction is unobservable.
        prior_information = self._workspace.allocate_values(POSE_SIZE)
        for parameter in range(POSE_SIZE):
            prior_information[parameter] = 1
        mad_to_unbiased_sigma = MAD_TO_SIGMA * sqrt(count / max(count - 5.0, 1.0))
        noise_rad = noise_floor_rad
        for iteration in range(MAX_ITERATIONS):
            self.linearize(system)
            system.update_squared_residuals(cython.NULL)
            noise_rad = max(mad_to_unbiased_sigma * sqrt(system.select_squared_residual(0.5)), noise_floor_rad)
            system.set_robust_weights(square(4 * noise_rad))
            system.accumulate()
            system.solve_step(prior_information, square(noise_rad), zero_state, step)
            cost_reduction = -sum_products(step, system.gradient, POSE_SIZE)
            if iteration == MAX_ITERATIONS - 1 or cost_reduction < CONVERGENCE_CHI_SQUARE * square(noise_rad):
                break
            self._rotate_frames(step)
        inverse = np.empty((POSE_SIZE, POSE_SIZE))
        system.invert_normal_matrix(prior_information, square(noise_rad), write_float64(inverse, POSE_SIZE * POSE_SIZE))
        return make_array(system.weights, count), noise_rad, inverse

    @cython.cfunc
    def _rectify(self) -> cython.void:
        for index in range(self.count):
            first = transform(self.first_frame, self.first[index])
            second = transform(self.second_frame, self.second[index])
            first_sin = sqrt(square(first.x) + square(first.y))
            second_sin = sqrt(square(second.x) + square(second.y))
            residual_scale = sqrt(square(first_sin) + square(second_sin)) + 1e-9
            residual = cross(first, second).z / residual_scale
            parallax = second_sin * first.z - second.z * first_sin
            self.points[index] = RectifiedPoint(
                first, second, first_sin, second_sin, residual, residual_scale, parallax
            )

    @cython.cfunc
    def _rotate_frames(self, step: cython.p_double) -> cython.void:
        """Apply a step of the pose, shortened to MAX_STEP_RAD."""
        largest_rad = MAX_STEP_RAD
        for parameter in range(POSE_SIZE):
            largest_rad = max(largest_rad, fabs(step[parameter]))
        factor = MAX_STEP_RAD / largest_rad
        self.first_frame = multiply(make_rotation(scale(Vector3(step[0], step[1], 0), factor)), self.first_frame)
        self.second_frame = multiply(make_rotation(scale(load_vector(step + 2), factor)), self.second_frame)
        self._rectify()

    @cython.cfunc
    def linearize(self, system: LeastSquares) -> cython.void:
        """Set the residuals and their derivatives by the pose."""
        count = self.count
        for index in range(count):
            point = self.points[index]
            first = point.first
            second = point.second
            gain = 1 / point.residual_scale
            scale_term = point.residual * gain  # from the derivative of residual_scale
            system.residuals[index] = point.residual
            derivatives = system.jacobian + index
            derivatives[0] = gain * first.z * (second.x + scale_term * first.y)
            derivatives[count] = gain * first.z * (second.y - scale_term * first.x)
            derivatives[2 * count] = -gain * second.z * (first.x - scale_term * second.y)
            derivatives[3 * count] = -gain * second.z * (first.y + scale_term * second.x)
            derivatives[4 * count] = gain * (first.x * second.x + first.y * second.y)
