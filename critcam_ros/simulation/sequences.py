"""Rendered sequences with exact poses and depth."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.geometry import rotations
from critcam_ros.ground_truth.poses import GroundTruth, make_pixel_grid
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.renderer import Renderer
from critcam_ros.simulation.scene import NOMINAL_DEPTH_M, Scene, build_scene
from critcam_ros.simulation.textures import TEXTURES

RENDERED_SCENE_PREFIX = "render_"

# Body velocities (forward, left, up, yaw), in units of the sequence's speed and yaw rate.
_HOVER = (0, 0, 0, 0)
_YAW = (0, 0, 0, 1)
_FORWARD = (1, 0, 0, 0)
_LEFT = (0, 1, 0, 0)
# A motion is a list of segments of equal duration.
_MOTION_SEGMENTS: dict[str, list[tuple[float, ...]]] = {
    "hover": [_HOVER],
    "yaw": [_YAW],
    "sideways": [_LEFT],
    "forward": [_FORWARD],
    "nadir": [_FORWARD],
    "descent": [(0, 0, -1, 0)],
    "orbit": [(0, 1, 0, -1)],
    "swing": [(0, 1, 0, 1)],
    "turn": [_FORWARD, _YAW, _FORWARD],
    "tour": [_HOVER, _LEFT, _LEFT, _YAW, _FORWARD, _FORWARD, _HOVER],
}
MOTIONS = tuple(_MOTION_SEGMENTS)
_NADIR_PROBABILITIES = {"nadir": 1, "descent": 1, "hover": 0.3, "yaw": 0.3, "swing": 0.4}
_OPTICAL_TO_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_NOISE_MARGIN_PX = 64
_DEPTH_INTERVAL_FRAMES = 3


@dataclass(frozen=True, eq=False)
class RenderedGroundTruth(GroundTruth):
    """Ground truth that also has the scene geometry, and so the depth of every pixel."""

    scene: Scene

    def compute_points(self, frame_index: int, pixels: np.ndarray) -> np.ndarray:
        """Return the (n, 3) points at (n, 2) `pixels`, in metres in that frame's optical axes; NaN for the sky."""
        rays = self.camera.unproject(pixels)
        ranges = self.scene.compute_ranges(self.centres[frame_index], self.orientations[frame_index], rays)
        return rays * ranges[:, None]


@dataclass(frozen=True, eq=False)
class _FrameGenerator:
    """The `frames` of a rendered sequence. Unlike a closure, it can be pickled for a worker process."""

    truth: RenderedGroundTruth
    texture: str
    seed: int
    noise_sigma: float

    def __call__(self) -> Iterator[np.ndarray]:
        camera = self.truth.camera
        rng = np.random.default_rng(self.seed)
        renderer = Renderer(self.truth.scene, camera, self.texture, self.seed)
        # Each frame takes a random crop of one noise field: sampling new noise would cost as much as rendering.
        field_shape = (camera.height + _NOISE_MARGIN_PX, camera.width + _NOISE_MARGIN_PX)
        noise_field = np.rint(rng.normal(0, self.noise_sigma, field_shape)).astype(np.int16)
        for centre, orientation in zip(self.truth.centres, self.truth.orientations, strict=True):
            top, left = rng.integers(_NOISE_MARGIN_PX, size=2)
            frame_noise = noise_field[top : top + camera.height, left : left + camera.width]
            yield cv2.add(renderer.render(centre, orientation), frame_noise, dtype=cv2.CV_8U)


def render_sequence(
    motion: str,
    seed: int = 0,
    *,
    frames: int = 90,
    size: tuple[int, int] = (320, 240),
    camera: Camera | None = None,
    rate: float = 30.0,
    speed: float | None = None,
    yaw_deg: float | None = None,
    pitch_deg: float | None = None,
    relief: float | None = None,
    texture: str | None = None,
    shake_deg: float | None = None,
    noise: float = 1.0,
) -> LabelledSequence:
    """Return a sequence with RenderedGroundTruth, whose frames are rendered lazily.

    Args:
        motion: One of MOTIONS.
        seed: Determines the scene and every parameter that is None.
        frames: The frame count.
        size: (width, height) in pixels; ignored if `camera` is given.
        camera: The intrinsics.
        rate: The frame rate in Hz.
        speed: The approximate translation per frame, in median scene depths.
        yaw_deg: The yaw per frame.
        pitch_deg: The angle of the optical axis below the horizon; 90 is nadir.
        relief: The maximum box height in median scene depths; 0 gives a planar scene.
        texture: One of TEXTURES.
        shake_deg: The amplitude of the orientation jitter.
        noise: The standard deviation of the sensor noise, in grey levels.
    """
    if motion not in MOTIONS:
        raise InputError(f"motion is {motion!r}; expected one of {', '.join(MOTIONS)}")
    name = f"{motion}_{seed}"
    seed = zlib.crc32(name.encode())
    rng = np.random.default_rng(seed)

    # Every parameter is sampled even if it is given, so that giving one does not change the others.
    def resolve_parameter(value: float | None, low: float, high: float) -> float:
        log_uniform_sample = math.exp(rng.uniform(math.log(low), math.log(high)))
        return log_uniform_sample if value is None else value

    sampled_camera = _sample_camera(size, rng)
    sampled_texture = TEXTURES[rng.integers(len(TEXTURES))]
    camera = camera or sampled_camera
    is_nadir = rng.random() < _NADIR_PROBABILITIES.get(motion, 0)
    is_planar = rng.random() < 0.5 and is_nadir
    pitch_rad = math.radians(resolve_parameter(pitch_deg, *((84, 90) if is_nadir else (12, 35))))
    speed = resolve_parameter(speed, 0.003, 0.015)
    yaw_rad = math.radians(resolve_parameter(yaw_deg, 0.4, 1.8))
    relief = resolve_parameter(0 if is_planar and relief is None else relief, *((0.1, 0.4) if is_nadir else (0.5, 1.1)))

    segments = np.array(_MOTION_SEGMENTS[motion], float)
    velocities = segments[np.arange(frames) * len(segments) // frames]
    velocities *= (speed, speed, speed, speed if motion == "orbit" else yaw_rad)
    velocities[:, 1::2] *= rng.choice([-1, 1])  # mirrors left and right
    shake_rad = math.radians(resolve_parameter(shake_deg, 0.03, 0.3))
    centres, orientations = _integrate_poses(velocities, pitch_rad, shake_rad, rng)

    scene = build_scene(centres, pitch_rad > 1, relief, rng)
    depths = _compute_median_depths(scene, camera, centres, orientations)
    truth = RenderedGroundTruth(camera, centres, orientations, depths, scene)
    stamps_ns = [round(index * 1e9 / rate) for index in range(frames)]
    frame_generator = _FrameGenerator(truth, texture or sampled_texture, seed, noise)
    return LabelledSequence(name, RENDERED_SCENE_PREFIX + name, camera, stamps_ns, truth, frame_generator)


def _sample_camera(size: tuple[int, int], rng: np.random.Generator) -> Camera:
    """Return a fisheye (10%), an ideal pinhole (50%) or a pinhole with barrel distortion (40%)."""
    model_quantile = rng.random()
    fov_quantile = rng.random()
    camera = Camera.from_fov(*size, 140 + 25 * fov_quantile if model_quantile < 0.1 else 45 + 50 * fov_quantile)
    distortion = (-0.25 * fov_quantile, 0.07 * fov_quantile, 0.0, 0.0) if model_quantile > 0.6 else ()
    return replace(camera, distortion=distortion, source="calibration")


def _integrate_poses(
    velocities: np.ndarray, pitch_rad: float, shake_rad: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 3) centres and (n, 3, 3) orientations from (n, 4) body velocities, with a drone's pose jitter."""
    forward, left, up, yaw = cv2.blur(velocities, (1, 5), borderType=cv2.BORDER_REPLICATE).T
    headings_rad = rng.uniform(0, 2 * np.pi) + np.cumsum(yaw)
    ground_track = np.cumsum((forward + 1j * left) * np.exp(1j * headings_rad)) * NOMINAL_DEPTH_M
    # An exponential descent has a constant speed in scene depths. It reverses before it reaches the ground.
    log_descent = 0.9 - np.abs(np.cumsum(-up) % 1.8 - 0.9)
    heights_m = NOMINAL_DEPTH_M * max(math.sin(pitch_rad), 0.5) * np.exp(-log_descent)

    # Each of the six degrees of freedom gets the mean of four sinusoids.
    angular_frequencies = rng.uniform(0.03, 0.9, (6, 4))
    phases_rad = rng.uniform(0, 7, (6, 4))
    sinusoids = np.sin(np.arange(len(velocities))[:, None, None] * angular_frequencies + phases_rad)
    position_jitter, orientation_jitter = np.hsplit(sinusoids.mean(axis=2), 2)

    centres = np.column_stack([ground_track.real, ground_track.imag, heights_m])
    centres += position_jitter * rng.uniform(0, 6e-4) * NOMINAL_DEPTH_M
    mount = rotations.from_vector(np.array([0, pitch_rad, 0])) @ _OPTICAL_TO_BODY
    orientations = [
        rotations.from_vector(np.array([0, 0, heading_rad])) @ mount @ rotations.from_vector(2 * shake_rad * jitter)
        for heading_rad, jitter in zip(headings_rad, orientation_jitter, strict=True)
    ]
    return centres, np.array(orientations)


def _compute_median_depths(scene: Scene, camera: Camera, centres: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Return (n,) median depths along the optical axis, or ranges for a fisheye, interpolated between samples."""
    rays = camera.unproject(make_pixel_grid(camera, 16))
    sampled_indices = np.unique([*range(0, len(centres), _DEPTH_INTERVAL_FRAMES), len(centres) - 1])
    ranges = np.array([scene.compute_ranges(centres[index], orientations[index], rays) for index in sampled_indices])
    depths = np.nanmedian(ranges * (1 if camera.fisheye else rays[:, 2]), axis=1)
    return np.interp(np.arange(len(centres)), sampled_indices, depths)
