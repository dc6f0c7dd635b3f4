"""Synthetic inputs for the stages of `critcam dataset`. Importing this module needs pycolmap."""

import numpy as np
import pycolmap
from scipy.spatial.transform import Rotation

from critcam_ros import Camera
from critcam_ros.io.gps import GpsFix
from critcam_ros.pipelines.dataset.cameras import make_colmap_cameras
from critcam_ros.pipelines.dataset.refinement import Solution
from critcam_ros.pipelines.dataset.scan import FrameMotion, ScannedFrame
from critcam_ros.pipelines.dataset.tracks import Observations

CAMERA = Camera(640, 480, 500.0, 500.0, 319.5, 239.5)
ORIGIN = GpsFix(47.0, 8.0, 400.0)
NORTHWARD = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # optical frame to world


def make_poses(count=20, yaw_deg=15.0):
    """Return the centres and the orientations of a camera that looks north and travels 20 m east."""
    fractions = np.linspace(-1, 1, count)
    centres = np.column_stack([10 * fractions, 2 * fractions**2, 0 * fractions])
    yaws = Rotation.from_rotvec(np.radians(yaw_deg) * fractions[:, None] * (0, 0, 1))
    return centres, yaws.as_matrix() @ NORTHWARD


def make_frames(orientations, camera=CAMERA, **columns):
    """Return the scan of a video. `columns` give a field of ScannedFrame for each frame."""
    defaults = {"sharpness": 1.0, "is_photo": False, "fix": None, "odometry_position": None}
    return {
        index: ScannedFrame(
            camera=camera,
            motion=FrameMotion(0, float(index), np.eye(3), orientation.T @ orientations[0]),
            label=f"frame {index}",
            **defaults | {name: values[index] for name, values in columns.items()},
        )
        for index, orientation in enumerate(orientations)
    }


def make_solution(centres, orientations, frames):
    poses = [pycolmap.Rigid3d(np.column_stack(pose)).inverse() for pose in zip(orientations, centres, strict=True)]
    return Solution(dict(enumerate(poses)), make_colmap_cameras(frames))


def make_tracks(centres, orientations, noise_px=0.1, camera=CAMERA):
    """Return the observations by `camera` of 300 points that lie 20 to 50 m to the north."""
    rng = np.random.default_rng(0)
    points = rng.uniform((-25, 20, -12), (25, 50, 12), (300, 3))
    tracks = {}
    for index, (centre, orientation) in enumerate(zip(centres, orientations, strict=True)):
        pixels = camera.project((points - centre) @ orientation) + 0.5 + rng.normal(0, noise_px, (len(points), 2))
        is_visible = ((pixels > 0) & (pixels < (camera.width, camera.height))).all(axis=1)
        tracks[index] = Observations(np.flatnonzero(is_visible), pixels[is_visible].astype(np.float32))
    return tracks


def convert_to_fixes(positions):
    """Return the fixes at (n, 3) metres east, north and up from ORIGIN."""
    transform = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    rows = transform.enu_to_ellipsoid(positions, ORIGIN.latitude, ORIGIN.longitude, ORIGIN.altitude)
    return [GpsFix(*map(float, row)) for row in rows]


def measure_position_errors(actual, expected):
    """Return the distances between (n, 3) positions after a similarity fit, in the unit of `expected`."""
    actual = actual - actual.mean(axis=0)
    expected = expected - expected.mean(axis=0)
    actual *= np.linalg.norm(expected) / np.linalg.norm(actual)
    return np.linalg.norm(Rotation.align_vectors(expected, actual)[0].apply(actual) - expected, axis=1)
