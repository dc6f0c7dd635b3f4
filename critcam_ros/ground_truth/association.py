"""Associate the frames of a source with ground-truth stamps, poses and scene depths."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.ground_truth.depth_readers import read_depth_file, read_depth_topic
from critcam_ros.ground_truth.depth_triangulation import triangulate_depths
from critcam_ros.ground_truth.mounting_estimation import MountingEstimate, estimate_mounting
from critcam_ros.ground_truth.number_tables import read_stamps
from critcam_ros.ground_truth.pose_files import read_camera_offset, read_poses
from critcam_ros.ground_truth.pose_interpolation import MAX_POSE_GAP_S
from critcam_ros.ground_truth.pose_topics import read_topic_poses
from critcam_ros.ground_truth.poses import GroundTruth, LabelledPair
from critcam_ros.ground_truth.recording import Recording, read_grey_frames
from critcam_ros.ground_truth.scenes import get_scene_name
from critcam_ros.ground_truth.sequence import DEFAULT_PAIR_COUNT, LabelledSequence
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import Source
from critcam_ros.text_files import prefix_errors

_logger = logging.getLogger(__name__)
_MAX_VIDEO_INTERVAL_S = 0.25  # mean interval between frames, up to which any source counts as video


@dataclass(frozen=True)
class GroundTruthOptions:
    """Where a recording's ground truth is. The fields are named after the command-line options."""

    truth: str | None = None  # a pose file or topic
    truth_format: str | None = None
    times: str | None = None  # a file of stamps that replace the frames' own
    time_offset: float = 0.0  # seconds, added to the frames' stamps
    max_pose_gap: float = MAX_POSE_GAP_S
    camera_offset: str | None = None  # None to take it from TF, or to estimate it from the motion
    depth: str | None = None  # a depth file or topic
    scene_depth: float | None = None
    pairs: int = DEFAULT_PAIR_COUNT  # sampled per label
    seed: int = 0

    def expand_placeholders(self, path: Path) -> GroundTruthOptions:
        """Return the options with {path} replaced by `path` without its suffix, and {folder} by its parent."""
        stem = path if path.is_dir() else path.with_suffix("")
        file_names = {
            option: template.replace("{path}", str(stem)).replace("{folder}", str(path.parent))
            for option in ("truth", "times", "camera_offset", "depth")
            if (template := getattr(self, option))
        }
        return replace(self, **file_names)


def associate_ground_truth(
    path: Path,
    source: Source,
    options: GroundTruthOptions,
    scenes: str | Path | None = None,
    listed_pairs: Sequence[LabelledPair] | None = None,
    is_panorama: bool = False,
) -> Recording:
    """Return the recording that has the frames of `source` and the ground truth that `options` name.

    Args:
        path: The recording, which names the sequence. Topics are read from it.
        scenes: A YAML file of `scene: [name patterns]`.
        listed_pairs: The labelled pairs; None to sample them on first use.
        is_panorama: Whether the recording is a pure rotation, for which no poses or depths are read.
    """
    name = path.resolve().name
    stamps_ns, stated_camera, image_size = _scan_source(source, with_stamps=not options.times)
    times = (read_stamps(options.times) if options.times else np.array(stamps_ns) / 1e9) + options.time_offset
    if options.times:
        stamps_ns = [round(time * 1e9) for time in times]
    camera = stated_camera or Camera.guess(*image_size)
    read_frames = partial(read_grey_frames, source, camera, len(times))
    if is_panorama:
        truth = GroundTruth.from_pure_rotation(camera, len(times))
    else:
        poses = _read_camera_poses(path, source, options, times)
        if not options.camera_offset:
            estimate = estimate_mounting(read_frames(), stated_camera, times, poses)
            if estimate.time_offset_s:
                poses = _read_camera_poses(path, source, options, times + estimate.time_offset_s)
            if estimate.rotation is not None:
                poses[:, :3, :3] = poses[:, :3, :3] @ estimate.rotation.as_matrix()
            _log_mounting_estimate(name, estimate)
        if not (stated_camera or options.depth or options.scene_depth):
            raise InputError("triangulating the scene depth needs a calibration: give --camera or --scene-depth")
        truth = GroundTruth(camera, poses[:, :3, 3], poses[:, :3, :3], np.full(len(times), np.nan))
        truth = replace(truth, depths=_find_scene_depths(path, source, options, times, truth, read_frames()))
    is_video = source.input_type == "video" or bool(np.ptp(times) <= _MAX_VIDEO_INTERVAL_S * len(times))
    scene = get_scene_name(name, scenes)
    sequence = LabelledSequence(name, scene, stated_camera, stamps_ns, truth, read_frames, is_video, listed_pairs)
    return Recording(sequence, source)


def _log_mounting_estimate(name: str, estimate: MountingEstimate) -> None:
    if estimate.rotation is not None:
        quaternion = " ".join(f"{value:.4f}" for value in estimate.rotation.as_quat())
        _logger.warning("%s: estimated from the motion: --camera-offset '0 0 0 %s'", name, quaternion)
    if estimate.time_offset_s:
        _logger.warning("%s: estimated from the motion: a further --time-offset of %.3f", name, estimate.time_offset_s)


def _scan_source(source: Source, with_stamps: bool) -> tuple[list[int], Camera | None, tuple[int, int]]:
    """Return the stamps in nanoseconds, the first camera and the first image's (width, height).

    Without `with_stamps`, the list is empty and reading stops at the first camera.
    """
    stamps_ns = []
    camera = None
    image_size = None
    for frame in source:
        camera = camera or frame.camera
        image_size = image_size or (frame.image.size if frame.image else None)
        if with_stamps:
            stamps_ns.append(frame.stamp_ns)
        elif camera:
            break
    if image_size is None:
        raise InputError(f"{source.name}: no frame could be read")
    return stamps_ns, camera, image_size


def _read_camera_poses(path: Path, source: Source, options: GroundTruthOptions, times: np.ndarray) -> np.ndarray:
    """Return the (n, 4, 4) poses of the optical frame in the world, at the (n,) `times` in seconds."""
    camera_offset = read_camera_offset(options.camera_offset) if options.camera_offset else None
    if _is_topic(options.truth, source):
        bag = Bag(path)
        optical_frame = next(iter(bag.read_messages([source.topic])))[2].header.frame_id
        poses = read_topic_poses(
            bag, options.truth, optical_frame, times, options.max_pose_gap, has_camera_offset=camera_offset is not None
        )
    elif options.truth:
        series = read_poses(options.truth, times, options.truth_format)
        with prefix_errors(options.truth):
            poses = series.interpolate(times, options.max_pose_gap)
    else:
        raise InputError("not a labelled directory; expected --truth with a TUM, KITTI or EuRoC file")
    return poses if camera_offset is None else poses @ camera_offset


def _find_scene_depths(
    path: Path,
    source: Source,
    options: GroundTruthOptions,
    times: np.ndarray,
    truth: GroundTruth,
    images: Iterator[np.ndarray],
) -> np.ndarray:
    """Return the (n,) median scene depths: from `options`, or else triangulated under the poses of `truth`."""
    if options.depth and _is_topic(options.depth, source):
        return read_depth_topic(Bag(path), options.depth, times - options.time_offset)
    if options.depth:
        return read_depth_file(options.depth, times)
    if options.scene_depth:
        return np.full(len(times), options.scene_depth)
    return triangulate_depths(images, truth, times, path.resolve().name)


def _is_topic(name: str | None, source: Source) -> bool:
    return source.input_type == "bag" and not (name and Path(name).is_file())
