"""Estimate the camera's mounting and time offset, for ground-truth poses that may be those of the vehicle's body."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from critcam_ros.camera.model import Camera
from critcam_ros.gate.gate import Gate
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, PoseSample
from critcam_ros.sensors.status import SensorStatus

MAX_FRAME_COUNT = 3000
MIN_MOUNTING_ANGLE_DEG = 5.0  # below it, the poses are taken to be those of the optical frame
MIN_PROVISIONAL_ANGLE_DEG = 20.0  # the same, if the motion leaves an axis unconstrained
MIN_TIME_OFFSET_S = 0.02


class MountingEstimate(NamedTuple):
    rotation: Rotation | None = None  # the optical frame in the poses' frame; None if they are the same
    time_offset_s: float = 0.0  # to add to the frames' times


def estimate_mounting(
    images: Iterable[np.ndarray], camera: Camera | None, times: np.ndarray, poses: np.ndarray
) -> MountingEstimate:
    """Return the correction that the gate's hand-eye calibration finds.

    Args:
        times: (n,) seconds, one for each image.
        poses: (n, 4, 4) poses in the world at those times; an unmeasured position is NaN.
    """
    status = _calibrate_odometry(images, camera, times, poses)
    quaternion = status and (status.mounting or status.provisional_mounting)
    if not (status and quaternion):
        return MountingEstimate()
    rotation = Rotation.from_quat(quaternion)
    min_angle_deg = MIN_MOUNTING_ANGLE_DEG if status.mounting else MIN_PROVISIONAL_ANGLE_DEG
    time_offset_s = status.time_offset_s or 0.0
    return MountingEstimate(
        rotation if math.degrees(rotation.magnitude()) > min_angle_deg else None,
        time_offset_s if abs(time_offset_s) > MIN_TIME_OFFSET_S else 0.0,
    )


def _calibrate_odometry(
    images: Iterable[np.ndarray], camera: Camera | None, times: np.ndarray, poses: np.ndarray
) -> SensorStatus | None:
    """Return the status of `poses` as odometry, at the last frame or once the calibration is complete."""
    stamps_ns = [round(time * 1e9) for time in times[:MAX_FRAME_COUNT]]
    quaternions = Rotation.from_matrix(poses[:MAX_FRAME_COUNT, :3, :3]).as_quat()
    samples = deque(
        PoseSample(stamp_ns, tuple(pose[:3, 3].tolist()), tuple(quaternion.tolist()))
        for stamp_ns, pose, quaternion in zip(stamps_ns, poses, quaternions, strict=False)
    )
    status = None
    with closing(Gate(camera)) as gate:
        for image, stamp_ns in zip(images, stamps_ns, strict=False):
            while samples and samples[0].stamp_ns <= stamp_ns + SAMPLE_LOOKAHEAD_NS:
                gate.add_sample(samples.popleft())
            status = next(iter(gate.process(image, stamp_ns=stamp_ns).sensors), None)
            if status and status.mounting and status.time_offset_s is not None:
                break
    return status
