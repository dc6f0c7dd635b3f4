"""Hand the tracks, the pairs and the intrinsics to one of COLMAP's mappers. An image's id is its frame number + 1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
import pycolmap
from scipy import sparse

from critcam_ros.pipelines.dataset.tracks import Tracks, compute_track_lengths, find_matches, select_frames

MAPPING_TRACK_COUNT = 100  # per image; the other tracks are triangulated afterwards
MIN_PAIR_MATCH_COUNT = 15
PAIR_RANKS = (0, 1, 2, 3, 5, 8, 13, 21, 34)  # among an image's successors, by the number of shared tracks
MAX_EPIPOLAR_ERROR_PX = 3.0
MIN_INITIAL_MATCH_COUNT = 50
MAX_INITIAL_CANDIDATE_COUNT = 100
MAX_ITERATION_COUNT = 25  # of each bundle adjustment
MIN_MODEL_SIZE = 3  # images
Cameras = Mapping[int, pycolmap.Camera]  # by frame number; frames of one lens share an object


class MapperSettings(NamedTuple):
    seed: int
    is_incremental: bool  # otherwise COLMAP's global mapper runs
    refines_focal_length: bool
    refines_distortion: bool


def thin_tracks(tracks: Tracks, count: int) -> Tracks:
    """Return the tracks that are among the `count` longest of at least one frame, preferring those already taken."""
    lengths = compute_track_lengths(tracks)
    is_selected = np.zeros(len(lengths), bool)
    for ids, pixels in tracks.values():
        # The longest of each grid cell come first, so that distant points, which last longest, do not take over.
        cells = (pixels * 6 // (pixels.max(axis=0, initial=1) + 1)).astype(int) @ (1, 6)
        order = np.lexsort((-lengths[ids], ~is_selected[ids], cells))
        ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        is_selected[ids[order[np.argsort(ranks, kind="stable")[:count]]]] = True
    return {frame: observations.select(is_selected[observations.ids]) for frame, observations in tracks.items()}


def count_shared_tracks(tracks: Tracks) -> sparse.csr_matrix:
    """Return the (frames, frames) counts of the tracks that two frames share, in the order of `tracks`."""
    ids = np.concatenate([observations.ids for observations in tracks.values()])
    row_starts = np.cumsum([0, *(len(observations.ids) for observations in tracks.values())])
    incidence = sparse.csr_matrix((np.ones(len(ids), np.int32), ids, row_starts), (len(tracks), ids.max(initial=0) + 1))
    return incidence @ incidence.T


def select_pairs(tracks: Tracks) -> list[tuple[int, int]]:
    """Return pairs of frame numbers: each frame with the later frames of PAIR_RANKS, so narrow and wide pairs."""
    frames = list(tracks)
    counts = sparse.triu(count_shared_tracks(tracks), 1, "csr")
    pairs = []
    for frame, start, stop in zip(frames, counts.indptr, counts.indptr[1:], strict=False):
        order = start + np.argsort(-counts.data[start:stop], kind="stable")
        order = order[counts.data[order] >= MIN_PAIR_MATCH_COUNT]
        pairs += [(frame, frames[counts.indices[order[rank]]]) for rank in PAIR_RANKS if rank < len(order)]
    return pairs


def map_tracks(tracks: Tracks, cameras: Cameras, settings: MapperSettings) -> pycolmap.Reconstruction | None:
    """Return the model with the most images, or None. Its points are those of a subset of the tracks."""
    tracks = thin_tracks(select_frames(tracks, tracks), MAPPING_TRACK_COUNT)
    manager = pycolmap.ReconstructionManager()
    pycolmap.set_random_seed(settings.seed)
    with pycolmap.Database.open(":memory:") as database:
        _write_images(database, tracks, cameras)
        if not _write_pairs(database, tracks, cameras, settings):
            return None
        if settings.is_incremental:
            options = _make_incremental_options(settings)
            options.init_image_id1, options.init_image_id2 = (frame + 1 for frame in _select_initial_pair(tracks))
            options.multiple_models = False  # each further model would start from the same pair
            pycolmap.IncrementalPipeline(options, database, manager).run()
            if not manager.size() or 2 * manager.get(0).num_reg_images() < len(tracks):
                manager = pycolmap.ReconstructionManager()
                pycolmap.IncrementalPipeline(_make_incremental_options(settings), database, manager).run()
        else:
            pycolmap.GlobalPipeline(_make_global_options(settings), database, manager).run()
    models = [manager.get(index) for index in range(manager.size())]
    return max(
        (model for model in models if model.num_points3D()), key=lambda model: model.num_reg_images(), default=None
    )


def _select_initial_pair(tracks: Tracks) -> tuple[int, int]:
    """Return the pair that a homography fits worst. A plane or a short baseline has a second, wrong relative pose."""

    def compute_score(pair: tuple[int, int]) -> float:
        matches = find_matches(*(tracks[frame] for frame in pair))
        if len(matches) < MIN_INITIAL_MATCH_COUNT:
            return 0.0
        first, second = (tracks[frame].pixels[indices] for frame, indices in zip(pair, matches.T, strict=True))
        homography, _ = cv2.findHomography(first, second, cv2.LMEDS, maxIters=30)
        if homography is None:
            return 0.0
        residuals_px = np.linalg.norm(cv2.perspectiveTransform(first[None], homography)[0] - second, axis=1)
        return float(np.median(residuals_px)) * len(matches)

    pairs = select_pairs(tracks)
    return max(pairs[:: len(pairs) // MAX_INITIAL_CANDIDATE_COUNT + 1], key=compute_score)


def _write_images(database: pycolmap.Database, tracks: Tracks, cameras: Cameras) -> None:
    for camera in {cameras[frame].camera_id: cameras[frame] for frame in tracks}.values():
        database.write_camera(camera, use_camera_id=True)
        rig = pycolmap.Rig(rig_id=camera.camera_id)
        rig.add_ref_sensor(camera.sensor_id)
        database.write_rig(rig, use_rig_id=True)
    for frame, observations in tracks.items():
        image = pycolmap.Image(name=str(frame), camera_id=cameras[frame].camera_id, image_id=frame + 1)
        database.write_image(image, use_image_id=True)
        rig_frame = pycolmap.Frame(frame_id=image.image_id, rig_id=image.camera_id)
        rig_frame.add_data_id(image.data_id)
        database.write_frame(rig_frame, use_frame_id=True)
        database.write_keypoints(image.image_id, observations.pixels)


def _write_pairs(database: pycolmap.Database, tracks: Tracks, cameras: Cameras, settings: MapperSettings) -> int:
    """Write the matches of the pairs, and return the count of these. Only the global mapper needs relative poses."""
    options = pycolmap.RANSACOptions(
        max_error=MAX_EPIPOLAR_ERROR_PX, min_num_trials=20, max_num_trials=200, random_seed=settings.seed
    )
    for first, second in select_pairs(tracks):
        matches = find_matches(tracks[first], tracks[second]).astype(np.uint32)
        geometry = pycolmap.TwoViewGeometry(config=pycolmap.TwoViewGeometryConfiguration.CALIBRATED)
        if not settings.is_incremental:
            first_pixels = tracks[first].pixels[matches[:, 0]]
            second_pixels = tracks[second].pixels[matches[:, 1]]
            estimate = pycolmap.estimate_relative_pose(
                cameras[first], first_pixels, cameras[second], second_pixels, options
            )
            if not estimate or estimate["num_inliers"] < MIN_PAIR_MATCH_COUNT:
                continue
            geometry.cam2_from_cam1 = estimate["cam2_from_cam1"]
            geometry.E = pycolmap.essential_matrix_from_pose(geometry.cam2_from_cam1)
            matches = matches[estimate["inlier_mask"]]
        geometry.inlier_matches = matches
        database.write_two_view_geometry(first + 1, second + 1, geometry)
    return database.num_verified_image_pairs()


def _make_global_options(settings: MapperSettings) -> pycolmap.GlobalPipelineOptions:
    options = pycolmap.GlobalPipelineOptions(random_seed=settings.seed, num_threads=1, decompose_relative_pose=False)
    options.mapper.skip_retriangulation = True
    options.mapper.min_tri_angle_deg = 0.0
    options.mapper.ba_num_iterations = 2
    adjustment = options.mapper.bundle_adjustment
    adjustment.refine_focal_length = settings.refines_focal_length
    adjustment.refine_extra_params = settings.refines_distortion
    adjustment.ceres.solver_options.max_num_iterations = MAX_ITERATION_COUNT
    adjustment.ceres.solver_options.function_tolerance = 1e-3
    return options


def _make_incremental_options(settings: MapperSettings) -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=settings.seed,
        num_threads=1,
        extract_colors=False,
        min_model_size=MIN_MODEL_SIZE,
        init_num_trials=20,
        max_num_models=10,
        ba_refine_focal_length=settings.refines_focal_length,
        ba_refine_extra_params=settings.refines_distortion,
        ba_local_max_num_iterations=10,
        ba_local_function_tolerance=1e-3,
        ba_local_max_refinements=1,
        ba_global_max_num_iterations=MAX_ITERATION_COUNT,
        ba_global_function_tolerance=1e-3,
        ba_global_max_refinements=1,
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
    )
    # COLMAP's defaults refuse forward motion and narrow baselines, and expect thousands of features.
    options.mapper.init_min_num_inliers = 40
    options.mapper.init_max_error = 2.0
    options.mapper.init_min_tri_angle = 2.0
    options.mapper.init_max_forward_motion = 1.0
    options.mapper.abs_pose_min_num_inliers = MIN_PAIR_MATCH_COUNT
    options.mapper.filter_min_tri_angle = 1.0
    options.triangulation.min_angle = 1.0
    return options
