"""Simulated odometry, gyro and GPS for a sequence with true poses, and flights that images alone cannot settle."""

import math
from collections import deque
from dataclasses import replace

import cv2
import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, RotationSpline

from critcam_ros import Camera, Gate
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, GpsSample, GyroSample, PoseSample
from critcam_ros.simulation.augmentations import map_frames
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.simulation.textures import make_texture
from critcam_ros.simulation.video_effects import add_zoom

MOUNTING = Rotation.from_rotvec([-1.1, 1.4, -0.9])  # the optical frame in the body frame
GYRO_BIAS_RAD_S = (0.01, -0.015, 0.008)
METRES_PER_DEGREE = 111_195


class SensorSimulator:
    """Samples the true trajectory, which splines interpolate between the frames. Stamps are `time_offset_s` late."""

    def __init__(self, sequence, time_offset_s=0.03, seed=0):
        truth = sequence.truth
        is_measured = np.isfinite(truth.centres).all(axis=1)
        self._start_ns = sequence.stamps_ns[0] + round(time_offset_s * 1e9)
        self._frame_times = ((np.array(sequence.stamps_ns) - sequence.stamps_ns[0]) / 1e9)[is_measured]
        self._positions = CubicSpline(self._frame_times, truth.centres[is_measured])
        body_orientations = Rotation.from_matrix(truth.orientations[is_measured]) * MOUNTING.inv()
        self._orientations = RotationSpline(self._frame_times, body_orientations)
        self._rng = np.random.default_rng(seed)

    def make_odometry(self, rate_hz=30, sigma_m=0.02, sigma_deg=0.2):
        """Return poses with white noise, and a random walk of half that noise in a second."""
        times, stamps_ns = self._make_times(rate_hz)
        positions = self._positions(times) + self._make_noise(times, sigma_m, sigma_m / 2)
        errors = Rotation.from_rotvec(self._make_noise(times, math.radians(sigma_deg), math.radians(sigma_deg) / 4))
        orientations = (self._orientations(times) * errors).as_quat()
        rows = zip(stamps_ns, positions.tolist(), orientations.tolist(), strict=True)
        return [PoseSample(stamp_ns, tuple(position), tuple(orientation)) for stamp_ns, position, orientation in rows]

    def make_gyro(self, rate_hz=200, sigma_rad_s=0.005):
        times, stamps_ns = self._make_times(rate_hz)
        rates = self._orientations(times, 1) + GYRO_BIAS_RAD_S + self._make_noise(times, sigma_rad_s, 0)
        return [GyroSample(stamp_ns, tuple(rate)) for stamp_ns, rate in zip(stamps_ns, rates.tolist(), strict=True)]

    def make_gps(self, rate_hz=5, sigma_m=0.5, random_walk_m=0.5):
        times, stamps_ns = self._make_times(rate_hz)
        positions = self._positions(times) + self._make_noise(times, sigma_m, random_walk_m)
        return [
            GpsSample(stamp_ns, 60 + north / METRES_PER_DEGREE, 8 + 2 * east / METRES_PER_DEGREE, up)
            for stamp_ns, (east, north, up) in zip(stamps_ns, positions.tolist(), strict=True)
        ]

    def _make_times(self, rate_hz):
        times = np.arange(self._frame_times[0], self._frame_times[-1], 1 / rate_hz)
        return times, [self._start_ns + round(time * 1e9) for time in times]

    def _make_noise(self, times, sigma, random_walk_per_root_s):
        white, steps = self._rng.normal(size=(2, len(times), 3))
        return sigma * white + random_walk_per_root_s * math.sqrt(times[1] - times[0]) * steps.cumsum(axis=0)


def freeze_odometry(samples, start_index=0):
    """Return the samples with the pose at `start_index` repeated to the end."""
    frozen = samples[start_index]
    return samples[:start_index] + [replace(frozen, stamp_ns=sample.stamp_ns) for sample in samples[start_index:]]


def add_jumps(samples, interval_count=30, size_m=5.0):
    """Return the samples with a new random position offset after every `interval_count` of them."""
    offsets = np.random.default_rng(0).normal(0, size_m, (len(samples) // interval_count + 1, 3))
    return [
        replace(sample, position=tuple((sample.position + offsets[index // interval_count]).tolist()))
        for index, sample in enumerate(samples)
    ]


def delay_stamps(samples, delay_s):
    return [replace(sample, stamp_ns=sample.stamp_ns + round(delay_s * 1e9)) for sample in samples]


def run_gate_with_samples(sequence, samples, config=None, gate=None, lookahead_ns=SAMPLE_LOOKAHEAD_NS):
    """Return the decisions of a gate that has the samples up to `lookahead_ns` after each frame."""
    gate = gate or Gate(sequence.camera, config)
    pending = deque(sorted(samples, key=lambda sample: sample.stamp_ns))
    decisions = []
    for image, stamp_ns in zip(sequence.frames(), sequence.stamps_ns, strict=True):
        while pending and pending[0].stamp_ns <= stamp_ns + lookahead_ns:
            gate.add_sample(pending.popleft())
        decisions.append(gate.process(image, stamp_ns=stamp_ns))
    return decisions


def render_ambiguous_flight(name, seed=0, frames=90):
    """Return `pan` or `flight` over a plane with a 15 degree lens, `zoom` or `descent` over a plane, or `lorry`."""
    fov_deg = 15 if name in ("pan", "flight") else 70
    camera = replace(Camera.from_fov(320, 240, fov_deg), source="calibration")
    options = {"frames": frames, "camera": camera, "texture": "leaves", "shake_deg": fov_deg / 500}
    if name == "pan":
        return render_sequence("yaw", seed, yaw_deg=0.35, pitch_deg=30, relief=0, **options)
    if name in ("flight", "descent"):
        motion = "nadir" if name == "flight" else "descent"
        return render_sequence(motion, seed, speed=0.006, pitch_deg=90, relief=0, **options)
    if name == "zoom":
        return add_zoom(render_sequence("hover", seed, pitch_deg=90, relief=0, **options), 0.006)
    side = np.tile(make_texture("blocks", 512, seed)[:240], 4)

    def draw_lorry(image, index):
        shift = np.array([[1, 0, 320 + 60 - 9.0 * index], [0, 1, 0]])
        return cv2.warpAffine(side, shift, (320, 240), image.copy(), borderMode=cv2.BORDER_TRANSPARENT)

    return map_frames(render_sequence("hover", seed, pitch_deg=20, **options), draw_lorry)
