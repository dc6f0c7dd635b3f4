"""Complete a mapper's poses to a model: triangulate all tracks, register further views, and adjust the bundle."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pycolmap

from critcam_ros.pipelines.dataset.mapping import MIN_MODEL_SIZE, Cameras, MapperSettings
from critcam_ros.pipelines.dataset.tracks import Tracks, count_track_ids

MAX_REPROJECTION_ERROR_PX = 4.0
MIN_TRIANGULATION_ANGLE_DEG = 0.3
MIN_REGISTRATION_INLIER_COUNT = 12
MIN_REGISTRATION_INLIER_RATIO = 0.4
TRIANGULATION_ITERATION_COUNT = 4
MAX_ITERATION_COUNT = 30  # a wrong lens needs them all
SHORT_ITERATION_COUNT = 12  # for a small change of an adjusted solution
FUNCTION_TOLERANCE = 1e-4  # Ceres also applies it to a rejected step, so a larger value stops at random
INITIAL_TRUST_REGION_RADIUS = 1e7  # Ceres's 1e4 damps the drift of scale and the bends for many iterations
MAX_DENSE_SOLVER_IMAGE_COUNT = 100
LOSS_SCALE_PX = 0.7  # of the Cauchy loss


class Solution(NamedTuple):
    """Poses and intrinsics, in the pixels of the feature images."""

    poses: dict[int, pycolmap.Rigid3d]  # world to camera, by frame number and in order
    cameras: Cameras  # also of the frames without a pose
    readout_ratio: float = 0.0  # of a rolling shutter: its readout time / the frame interval; negative if reversed

    def get_centres(self) -> np.ndarray:
        """Return the (n, 3) camera centres, in the order of `poses`."""
        return np.array([pose.inverse().translation for pose in self.poses.values()])

    def get_orientations(self) -> np.ndarray:
        """Return the (n, 3, 3) rotations from each camera to the world, in the order of `poses`."""
        return np.array([pose.rotation.matrix().T for pose in self.poses.values()])


def extract_solution(model: pycolmap.Reconstruction, initial: Solution) -> Solution:
    """Return `initial` with the model's intrinsics, and the poses of its images that observe enough points."""
    images = (model.image(image_id) for image_id in sorted(model.reg_image_ids()))
    poses = {
        image.image_id - 1: image.cam_from_world()
        for image in images
        if image.num_points3D >= MIN_REGISTRATION_INLIER_COUNT
    }
    refined = {camera_id: pycolmap.Camera(camera.todict()) for camera_id, camera in model.cameras.items()}
    cameras = {frame: refined.get(camera.camera_id, camera) for frame, camera in initial.cameras.items()}
    return initial._replace(poses=poses, cameras=cameras)


def triangulate_tracks(tracks: Tracks, solution: Solution) -> tuple[np.ndarray, Tracks]:
    """Return the (track ids, 3) points, NaN where there is none, and their inlier observations in the posed frames."""
    posed = {frame: tracks[frame] for frame in solution.poses}
    counts = [len(observations.ids) for observations in posed.values()]
    inverses = [pose.inverse() for pose in solution.poses.values()]
    ids = np.concatenate([observations.ids for observations in posed.values()])
    origins = np.repeat([inverse.translation for inverse in inverses], counts, axis=0)
    pixel_angles_rad = np.repeat([1 / solution.cameras[frame].mean_focal_length() for frame in posed], counts)
    rays = np.concatenate(
        [
            unproject_pixels(solution.cameras[frame], observations.pixels) @ inverse.rotation.matrix().T
            for (frame, observations), inverse in zip(posed.items(), inverses, strict=True)
        ]
    )
    track_count = count_track_ids(tracks)
    points, errors_px = _intersect_rays(ids, origins, rays, pixel_angles_rad, track_count)
    is_inlier = errors_px < MAX_REPROJECTION_ERROR_PX
    # The angular spread of a track's rays: two rays at an angle a have a mean of length cos(a / 2).
    inlier_counts = np.bincount(ids, is_inlier, track_count)
    ray_sums = _sum_by_track(ids, rays.T * is_inlier, track_count)
    has_angle = np.linalg.norm(ray_sums, axis=0) < inlier_counts * np.cos(np.radians(MIN_TRIANGULATION_ANGLE_DEG) / 2)
    is_valid = has_angle & (inlier_counts >= 2) & (2 * inlier_counts > np.bincount(ids, minlength=track_count))
    points[~is_valid] = np.nan
    masks = np.split(is_inlier & is_valid[ids], np.cumsum(counts)[:-1])
    return points, {frame: entry.select(mask) for (frame, entry), mask in zip(posed.items(), masks, strict=True)}


def compute_residuals(tracks: Tracks, points: np.ndarray, solution: Solution) -> np.ndarray:
    """Return the (n, 2) projections minus observations of all `tracks`, in pixels; NaN where there is no point."""
    return np.concatenate(
        [
            np.asarray(solution.cameras[frame].img_from_cam(solution.poses[frame] * points[ids])).reshape(-1, 2)
            - pixels
            for frame, (ids, pixels) in tracks.items()
        ]
    )


def register_views(tracks: Tracks, solution: Solution, seed: int) -> Solution:
    """Return the solution with the poses of the further frames that observe enough of its points."""
    if len(solution.poses) == len(tracks):
        return solution
    points, _ = triangulate_tracks(tracks, solution)
    options = pycolmap.AbsolutePoseEstimationOptions()
    options.ransac = pycolmap.RANSACOptions(
        max_error=MAX_REPROJECTION_ERROR_PX, min_num_trials=10, max_num_trials=300, random_seed=seed
    )
    refinement_options = pycolmap.AbsolutePoseRefinementOptions(max_num_iterations=3)
    poses = dict(solution.poses)
    for frame in tracks:
        ids, pixels = tracks[frame].select(np.isfinite(points[tracks[frame].ids, 0]))
        if frame in poses or len(ids) < MIN_REGISTRATION_INLIER_COUNT:
            continue
        camera = solution.cameras[frame]
        estimate = pycolmap.estimate_and_refine_absolute_pose(pixels, points[ids], camera, options, refinement_options)
        min_count = max(MIN_REGISTRATION_INLIER_COUNT, MIN_REGISTRATION_INLIER_RATIO * len(ids))
        if estimate and estimate["num_inliers"] >= min_count:
            poses[frame] = estimate["cam_from_world"]
    return solution._replace(poses=dict(sorted(poses.items())))


def build_model(points: np.ndarray, inliers: Tracks, solution: Solution) -> pycolmap.Reconstruction:
    """Return the model of the frames in `inliers`, with the `points` that at least two of them observe."""
    model = pycolmap.Reconstruction()
    elements: dict[int, list[pycolmap.TrackElement]] = {}
    for frame, (ids, pixels) in inliers.items():
        camera = solution.cameras[frame]
        if not model.exists_camera(camera.camera_id):
            model.add_camera_with_trivial_rig(camera)
        image = pycolmap.Image(str(frame), pixels.astype(float), camera.camera_id, frame + 1)
        model.add_image_with_trivial_frame(image, solution.poses[frame])
        for index, track_id in enumerate(ids.tolist()):
            elements.setdefault(track_id, []).append(pycolmap.TrackElement(frame + 1, index))
    for track_id, track in elements.items():
        if len(track) >= 2:
            model.add_point3D_with_id(track_id, pycolmap.Point3D(xyz=points[track_id], track=pycolmap.Track(track)))
    return model


def adjust_bundle(
    tracks: Tracks,
    solution: Solution,
    settings: MapperSettings,
    refine_principal_point: bool = False,
    priors: Sequence[pycolmap.PosePrior] = (),
    max_iteration_count: int = MAX_ITERATION_COUNT,
) -> Solution:
    """Return the solution after a robust bundle adjustment of these tracks, in the frame of the `priors` if any.

    The gauge is free: with two fixed cameras, removing a drift of scale would move the whole model, and stall.
    """
    model = build_model(*triangulate_tracks(tracks, solution), solution)
    if not model.num_points3D():
        return solution
    options = pycolmap.BundleAdjustmentOptions(
        print_summary=False,
        refine_focal_length=settings.refines_focal_length,
        refine_extra_params=settings.refines_distortion,
        refine_principal_point=refine_principal_point,
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = LOSS_SCALE_PX
    options.ceres.solver_options.max_num_iterations = max_iteration_count
    options.ceres.solver_options.function_tolerance = FUNCTION_TOLERANCE
    options.ceres.solver_options.initial_trust_region_radius = INITIAL_TRUST_REGION_RADIUS
    options.ceres.solver_options.use_nonmonotonic_steps = True
    options.ceres.solver_options.num_threads = 1
    options.ceres.max_num_images_direct_dense_cpu_solver = MAX_DENSE_SOLVER_IMAGE_COUNT
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    if priors:
        prior_options = pycolmap.PosePriorBundleAdjustmentOptions()
        prior_options.alignment_ransac.random_seed = settings.seed
        prior_options.ceres.prior_position_loss_function_type = pycolmap.LossFunctionType.SOFT_L1
        pycolmap.create_pose_prior_bundle_adjuster(options, prior_options, config, priors, model).solve()
    else:
        pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    adjusted = extract_solution(model, solution)
    return adjusted if len(adjusted.poses) >= MIN_MODEL_SIZE else solution


def unproject_pixels(camera: pycolmap.Camera, pixels: np.ndarray) -> np.ndarray:
    """Return (n, 3) unit rays; zero where the distortion cannot be inverted."""
    rays = np.column_stack([camera.cam_from_img(pixels.astype(float)).reshape(-1, 2), np.ones(len(pixels))])
    return np.nan_to_num(rays / np.linalg.norm(rays, axis=1, keepdims=True))


def _sum_by_track(ids: np.ndarray, values: np.ndarray, track_count: int) -> np.ndarray:
    """Return the (k, track_count) sums of the (k, n) values."""
    return np.array([np.bincount(ids, row, track_count) for row in values])


def _intersect_rays(
    ids: np.ndarray, origins: np.ndarray, rays: np.ndarray, pixel_angles_rad: np.ndarray, track_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (track_count, 3) points and the (n,) errors in pixels of the n rays, infinite behind a camera.

    The midpoint method is reweighted to minimize the angular errors under a Cauchy loss.
    """
    origins = origins.T.copy()
    rays = rays.T.copy()
    projector_terms = [
        (row == column) - rays[row] * rays[column] for row, column in combinations_with_replacement(range(3), 2)
    ]
    terms = np.vstack([projector_terms, origins - rays * (rays * origins).sum(axis=0)])
    weights = np.ones(len(ids))
    for _ in range(TRIANGULATION_ITERATION_COUNT):
        sums = _sum_by_track(ids, terms * weights, track_count)
        points = _solve_symmetric_systems(sums[:6], sums[6:])
        offsets = points.take(ids, axis=1) - origins
        distances = np.linalg.norm(offsets, axis=0) + 1e-9
        errors_px = np.linalg.norm(offsets / distances - rays, axis=0) / pixel_angles_rad
        weights = 1 / (distances**2 * (1 + errors_px**2))
    return points.T.copy(), errors_px


def _solve_symmetric_systems(triangles: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Return the (3, n) solutions for the (6, n) upper triangles of positive semidefinite matrices; 0 if singular."""
    traces = triangles[[0, 3, 5]].sum(axis=0) + 1e-100
    xx, xy, xz, yy, yz, zz = triangles / traces
    cofactor_xy = xz * yz - xy * zz
    cofactor_xz = xy * yz - xz * yy
    cofactor_yz = xy * xz - xx * yz
    adjugates = np.array(
        [
            [yy * zz - yz**2, cofactor_xy, cofactor_xz],
            [cofactor_xy, xx * zz - xz**2, cofactor_yz],
            [cofactor_xz, cofactor_yz, xx * yy - xy**2],
        ]
    )
    determinants = (adjugates[0] * (xx, xy, xz)).sum(axis=0)
    return (adjugates * right_sides).sum(axis=1) / np.where(determinants > 1e-13, determinants * traces, np.inf)
