# cython: infer_types=True
"""Point covariances by first-order propagation (Haralick, 1996), and their shapes (Michelini and Mayer, 2014)."""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        M_PI,
        POSE_SIZE,
        SOURCE_DIGEST,
        Displacement,
        LeastSquares,
        Matrices,
        Matrix3,
        RectifiedBearings,
        RectifiedPoint,
        Vector3,
        Workspace,
        acos,
        add_outer,
        add_scaled,
        add_scaled_matrix,
        adjugate,
        cos,
        cross,
        determinant,
        differentiate_by_zoom,
        exp,
        fabs,
        get_axis,
        log,
        make_diagonal,
        multiply,
        norm,
        read_uint8,
        scale,
        scale_matrix,
        select_quantile,
        sqrt,
        square,
        squared_norm,
        sum_products,
        trace,
        transform,
        transpose,
        write_float64,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

THOMSEN_EXPONENT = cython.declare(cython.double, 1.6)  # of Thomsen's approximation to an ellipsoid's surface area
MIN_EIGENVALUE_RATIO = cython.declare(cython.double, 1e-15)


def propagate_errors(
    rectified: RectifiedBearings,
    point_weights: np.ndarray,
    inverse_normal_matrix: np.ndarray,
    noise_rad: float,
    focal_sigma: float,
) -> tuple:
    """Return the fields of TriangulatedPoints. The independent error sources are the noise, pose and focal length."""
    count = rectified.count
    workspace = Workspace()
    system = LeastSquares(POSE_SIZE, count, 1)
    rectified.linearize(system)
    inverse = workspace.read_values(inverse_normal_matrix, POSE_SIZE * POSE_SIZE)
    pose_errors = workspace.allocate_values(POSE_SIZE * POSE_SIZE)
    _factorize_covariance(inverse, noise_rad, pose_errors)

    # A focal length error moves the bearings, which changes the residuals and through them the pose.
    first_shifts = workspace.allocate_vectors(count)
    second_shifts = workspace.allocate_vectors(count)
    weights = workspace.read_values(point_weights, count)
    for index in range(count):
        point = rectified.points[index]
        first_shift = transform(rectified.first_frame, differentiate_by_zoom(rectified.first[index]))
        second_shift = transform(rectified.second_frame, differentiate_by_zoom(rectified.second[index]))
        first_shifts[index] = scale(first_shift, focal_sigma)
        second_shifts[index] = scale(second_shift, focal_sigma)
        residual_change = cross(first_shifts[index], point.second).z + cross(point.first, second_shifts[index]).z
        system.residuals[index] = residual_change / point.residual_scale
        system.weights[index] = weights[index]
    system.accumulate()
    focal_pose_error = workspace.allocate_values(POSE_SIZE)
    for parameter in range(POSE_SIZE):
        focal_pose_error[parameter] = -sum_products(inverse + parameter * POSE_SIZE, system.gradient, POSE_SIZE)

    results = np.empty(count), np.empty((count, 3, 3)), np.empty((count, 3, 3)), np.empty(count), np.empty(count)
    distances = write_float64(results[0], count)
    ray_axes = cython.cast(Matrices, write_float64(results[1], 9 * count))
    ray_covariances = cython.cast(Matrices, write_float64(results[2], 9 * count))
    inverse_depth_sigmas = write_float64(results[3], count)
    z_scores = write_float64(results[4], count)
    for index in range(count):
        point = rectified.points[index]
        point.first_sin += 1e-9
        point.second_sin += 1e-9
        azimuth = _compute_azimuth(point)
        scatter = _compute_noise_scatter(point, noise_rad)
        for source in range(POSE_SIZE):
            pose_error = pose_errors + source * POSE_SIZE
            displacement = _displace_by_pose(point, azimuth, system.jacobian + index, count, pose_error)
            scatter = _add_error_source(scatter, point, displacement)
        displacement = _displace_by_pose(point, azimuth, system.jacobian + index, count, focal_pose_error)
        displacement.in_plane = -first_shifts[index].z / point.first_sin
        displacement.first_polar += displacement.in_plane
        displacement.second_polar -= second_shifts[index].z / point.second_sin
        displacement.normal += cross(azimuth, first_shifts[index]).z
        displacement.normal += system.residuals[index] * point.second_sin / point.residual_scale
        scatter = _add_error_source(scatter, point, displacement)

        inverse_depth_sigmas[index] = sqrt(scatter.x.x)
        inverse_depth = point.parallax / point.second_sin
        z_scores[index] = inverse_depth / inverse_depth_sigmas[index]
        distance = 1 / max(fabs(inverse_depth), inverse_depth_sigmas[index])
        to_lengths = make_diagonal(distance)
        to_lengths.x.x = -square(distance)
        distances[index] = distance
        ray_covariances[index] = multiply(to_lengths, multiply(scatter, to_lengths))
        ray_axes[index] = transpose(multiply(_make_ray_frame(point, azimuth), rectified.first_frame))
    return results


@cython.cfunc
def _factorize_covariance(inverse: cython.p_double, noise_rad: float, factor: cython.p_double) -> cython.void:
    """Set the zeroed `factor` to the Cholesky factor of noise_rad^2 `inverse`. Each row is an independent error."""
    for row in range(POSE_SIZE):
        for column in range(row, POSE_SIZE):
            value = square(noise_rad) * inverse[row * POSE_SIZE + column]
            for earlier in range(row):
                value -= factor[earlier * POSE_SIZE + row] * factor[earlier * POSE_SIZE + column]
            if column == row and not value > 0:
                break
            factor[row * POSE_SIZE + column] = sqrt(value) if column == row else value / factor[row * POSE_SIZE + row]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_azimuth(point: RectifiedPoint) -> Vector3:
    """Return the unit vector, perpendicular to the baseline, in the point's adjusted epipolar plane."""
    total: Vector3 = add_scaled(scale(point.first, point.first_sin), point.second, point.second_sin)
    total = Vector3(total.x + 1e-18, total.y, 0)
    return scale(total, 1 / norm(total))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _make_ray_frame(point: RectifiedPoint, azimuth: Vector3) -> Matrix3:
    """Return the rows: along the first ray, normal to its epipolar plane, and in that plane."""
    baseline = get_axis(2)
    return Matrix3(
        add_scaled(scale(azimuth, point.first_sin), baseline, point.first.z),
        cross(baseline, azimuth),
        add_scaled(scale(azimuth, point.first.z), baseline, -point.first_sin),
    )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_noise_scatter(point: RectifiedPoint, noise_rad: float) -> Matrix3:
    """Return the sum over the three error sources of image noise that the adjustment leaves."""
    scatter = _add_error_source(make_diagonal(0), point, Displacement(noise_rad, 0, 0, noise_rad))
    scatter = _add_error_source(scatter, point, Displacement(0, noise_rad, 0, 0))
    return _add_error_source(scatter, point, Displacement(0, 0, noise_rad * point.first_sin / point.residual_scale, 0))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _displace_by_pose(
    point: RectifiedPoint,
    azimuth: Vector3,
    derivatives: cython.p_double,
    stride: cython.Py_ssize_t,
    pose_error: cython.p_double,
) -> Displacement:
    """`derivatives`, `stride` values apart, are those of the point's residual by the pose."""
    residual_change = 0.0
    for parameter in range(POSE_SIZE):
        residual_change += derivatives[parameter * stride] * pose_error[parameter]
    return Displacement(
        azimuth.x * pose_error[1] - azimuth.y * pose_error[0],
        azimuth.x * pose_error[3] - azimuth.y * pose_error[2],
        residual_change * (point.second_sin / point.residual_scale),
        0,
    )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_error_source(scatter: Matrix3, point: RectifiedPoint, displacement: Displacement) -> Matrix3:
    """Add one sigma of an error source to the covariance of the inverse depth and the first ray's two angles."""
    cos_parallax = point.first.z * point.second.z + point.first_sin * point.second_sin
    by_first_polar = -cos_parallax / point.second_sin
    by_second_polar = point.first_sin / square(point.second_sin)
    inverse_depth_change = by_first_polar * displacement.first_polar + by_second_polar * displacement.second_polar
    change: Vector3 = Vector3(inverse_depth_change, displacement.normal, displacement.in_plane)
    return add_outer(scatter, change, change)


def summarize_ellipsoids(distance_array: np.ndarray, covariance_array: np.ndarray, mask: object) -> tuple:
    """Return the medians of R, K, V, S and D, and the mean of R, over the points in `mask`, or all if it is None."""
    total_count = len(distance_array)
    workspace = Workspace()
    count: cython.Py_ssize_t = 0
    distances = workspace.read_selected(distance_array, mask, cython.address(count))
    covariances = workspace.read_matrices(covariance_array, total_count)
    is_selected: cython.p_uchar = cython.NULL
    if mask is not None:
        is_selected = read_uint8(mask, total_count)
    roundnesses = workspace.allocate_values(count)
    alternative_roundnesses = workspace.allocate_values(count)
    volumes = workspace.allocate_values(count)
    sphericities = workspace.allocate_values(count)
    total_roundness = 0.0
    row: cython.Py_ssize_t = 0
    for index in range(total_count):
        if is_selected and not is_selected[index]:
            continue
        variances = _compute_eigenvalues(covariances[index])
        middle_ratio = sqrt(max(variances.y / variances.x, MIN_EIGENVALUE_RATIO))
        minor_ratio = sqrt(max(variances.z / variances.x, MIN_EIGENVALUE_RATIO))
        roundnesses[row] = minor_ratio
        alternative_roundnesses[row] = minor_ratio * middle_ratio
        volumes[row] = 4 * M_PI / 3 * minor_ratio * middle_ratio * variances.x * sqrt(variances.x)
        sphericities[row] = _compute_sphericity(middle_ratio, minor_ratio)
        total_roundness += minor_ratio
        row += 1
    return (
        select_quantile(roundnesses, count, 0.5),
        select_quantile(alternative_roundnesses, count, 0.5),
        select_quantile(volumes, count, 0.5),
        select_quantile(sphericities, count, 0.5),
        select_quantile(distances, count, 0.5),
        total_roundness / count,
    )


@cython.cfunc
@cython.exceptval(check=False)
def _compute_sphericity(middle: float, minor: float) -> cython.double:
    """Return the area of the sphere of equal volume over that of an ellipsoid whose major semi-axis is 1."""
    log_middle = log(middle)
    log_minor = log(minor)
    middle_power = exp(THOMSEN_EXPONENT * log_middle)
    minor_power = exp(THOMSEN_EXPONENT * log_minor)
    mean_power = (middle_power + minor_power + middle_power * minor_power) / 3
    return exp(2.0 / 3.0 * (log_middle + log_minor) - log(mean_power) / THOMSEN_EXPONENT)


@cython.cfunc
@cython.exceptval(check=False)
def _compute_eigenvalues(covariance: Matrix3) -> Vector3:
    """Return the eigenvalues in descending order.

    The cubic's trigonometric solution gives the largest. The others follow from the invariants, which keeps their
    relative precision when a needle-shaped ellipsoid lies along a coordinate axis.
    """
    mean = trace(covariance) / 3
    deviator = add_scaled_matrix(covariance, make_diagonal(mean), -1)
    radius = sqrt((squared_norm(deviator.x) + squared_norm(deviator.y) + squared_norm(deviator.z)) / 6)
    if radius == 0:
        return Vector3(mean, mean, mean)
    cosine = determinant(scale_matrix(deviator, 1 / radius)) / 2
    largest = mean + 2 * radius * cos(acos(min(max(cosine, -1.0), 1.0)) / 3)
    product = determinant(covariance) / largest
    half_sum = (trace(adjugate(covariance)) - product) / (2 * largest)
    middle = min(half_sum + sqrt(max(square(half_sum) - product, 0.0)), largest)
    return Vector3(largest, middle, min(product / middle, middle) if middle > 0 else 0)
