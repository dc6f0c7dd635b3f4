"""Augmentations with content that moves by itself: people, traffic, water, foliage and clouds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.augmentations import map_frames
from critcam_ros.simulation.textures import TEXTURES, make_texture

_GRID_SIDE = 24


@dataclass(frozen=True, eq=False)
class _Sprite:
    texture: np.ndarray  # (height, width) uint8
    alpha: np.ndarray  # (height, width) uint8
    centres_px: np.ndarray  # (frames, 2)
    shapes: np.ndarray  # (frames, 2, 2): scale, shear and roll

    def draw(self, image: np.ndarray, index: int) -> np.ndarray:
        shape = self.shapes[index]
        half_size = np.array(self.texture.shape[::-1]) / 2
        transform = np.column_stack([shape, self.centres_px[index] - shape @ half_size])
        texture, alpha = (cv2.warpAffine(layer, transform, image.shape[::-1]) for layer in (self.texture, self.alpha))
        return cv2.copyTo(texture, cv2.compare(alpha, 250, cv2.CMP_GT), image)


def add_moving_objects(
    sequence: LabelledSequence,
    object_count: int,
    area_fraction: float,
    speed: float,
    seed: int = 0,
    is_traffic: bool = False,
    is_followed: bool = False,
) -> LabelledSequence:
    """Return the sequence with objects that together cover up to `area_fraction` of the image.

    Args:
        speed: The objects' typical speed, in image widths per frame.
        is_traffic: Rigid objects move along one straight road. Otherwise they deform and turn, as people do.
        is_followed: The camera pans with the objects, which therefore stay in place in the image.
    """
    rng = np.random.default_rng([seed, 2])
    camera = sequence.truth.camera
    image_size = np.array([camera.width, camera.height])
    times = np.arange(len(sequence))[:, None] - len(sequence) // 2
    road_angle_rad = rng.uniform(0, math.tau)
    sprites = []
    for _ in range(object_count):
        area_px = area_fraction / object_count * image_size.prod() * rng.uniform(0.6, 1.4)
        aspect = math.exp(rng.uniform(-0.9, 0.9))
        size = np.clip(np.sqrt([area_px * aspect, area_px / aspect]), 8, 1.2 * image_size).astype(int)
        start = image_size * (rng.uniform(0.1, 0.9), rng.triangular(0.05, 0.7, 0.95))
        object_speed = speed * rng.uniform(0.4, 1.4)
        angle_rad = road_angle_rad + math.pi * (rng.random() < 0.25) if is_traffic else rng.uniform(0, math.tau)
        offsets = object_speed * times * (math.cos(angle_rad), math.sin(angle_rad))
        growth = rng.normal(0, 1.2 * object_speed) * (rng.random() < 0.5)
        deformation = rng.normal(0, object_speed / 2, 4) * times
        if not is_traffic:
            frequencies = rng.uniform(0.04, 0.4, 6)
            oscillation = np.sin(frequencies * times + rng.uniform(0, math.tau, 6)) / frequencies * object_speed
            offsets = offsets * rng.random() + 0.6 * oscillation[:, :2]
            deformation = deformation + 1.5 * oscillation[:, 2:]
        anchors = start if is_followed else _follow_rotation(sequence, start)
        shapes = np.exp(growth * times)[:, :, None] * (np.eye(2) + deformation.clip(-0.3, 0.3).reshape(-1, 2, 2))
        sprites.append(_Sprite(*_make_body(size, rng), anchors + offsets * camera.width, shapes))

    def draw_sprites(image: np.ndarray, index: int) -> np.ndarray:
        image = image.copy()
        for sprite in sprites:
            image = sprite.draw(image, index)
        return image

    return map_frames(sequence, draw_sprites)


def add_solid_subject(
    sequence: LabelledSequence, subject: LabelledSequence, area_fraction: float, seed: int = 0
) -> LabelledSequence:
    """Return the sequence with a rigid three-dimensional object that the camera follows, such as a turning car.

    The object is a window onto `subject`, a sequence of the same size and length, over `area_fraction` of the image.
    """
    rng = np.random.default_rng([seed, 7])
    camera = sequence.truth.camera
    aspect = math.exp(rng.uniform(-0.5, 0.5))
    rows, columns = np.ogrid[0 : 1 : camera.height * 1j, 0 : 1 : camera.width * 1j]
    half_width, half_height = np.sqrt([area_fraction * aspect, area_fraction / aspect]) * 0.54
    across = (columns - rng.uniform(0.35, 0.65)) / half_width
    down = (rows - rng.uniform(0.4, 0.75)) / half_height
    mask = (across**4 + down**4 < 1).view(np.uint8)

    def iterate_frames() -> Iterator[np.ndarray]:
        for image, subject_image in zip(sequence.frames(), subject.frames(), strict=True):
            yield cv2.copyTo(subject_image, mask, image.copy())

    return replace(sequence, frames=iterate_frames)


def add_waves(sequence: LabelledSequence, area_fraction: float, amplitude: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with a region that sways and flows, as water, smoke and foliage do.

    `amplitude` is the displacement in image widths.
    """
    rng = np.random.default_rng([seed, 3])
    camera = sequence.truth.camera
    size = camera.width, camera.height
    relief = cv2.resize(rng.normal(size=(2, 3)), (_GRID_SIDE, _GRID_SIDE), interpolation=cv2.INTER_CUBIC)
    region = (relief > np.quantile(relief, 1 - area_fraction))[:, :, None]
    cell_count = int(rng.integers(2, 10))
    phases = rng.uniform(0, math.tau, (cell_count, cell_count, 2))
    frequencies = rng.uniform(0.03, 0.5, phases.shape)
    flow = rng.normal(0, 0.12, 2) * (rng.random() < 0.6)
    pixels = np.dstack(np.meshgrid(*map(np.arange, size))).astype(np.float32)

    def displace(image: np.ndarray, index: int) -> np.ndarray:
        sway = cv2.resize(np.sin(phases + frequencies * index), (_GRID_SIDE, _GRID_SIDE))
        shifts = (amplitude * camera.width * region * (sway + flow * (index % 60))).astype(np.float32)
        return cv2.remap(image, pixels + cv2.resize(shifts, size), None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)

    return map_frames(sequence, displace)


def add_clouds(sequence: LabelledSequence, height_fraction: float, speed: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with clouds at infinity above a slanted horizon. The ground truth stays the near scene's.

    `speed` is their drift, in image widths per frame.
    """
    rng = np.random.default_rng([seed, 4])
    camera = sequence.truth.camera
    size = camera.width, camera.height
    texture = cv2.GaussianBlur(make_texture("leaves", 256, seed), (0, 0), rng.uniform(0.7, 2.5))
    clouds = cv2.convertScaleAbs(cv2.resize(texture, size), alpha=rng.uniform(0.25, 0.7), beta=90)
    horizon_rows = camera.height * (height_fraction + rng.normal(0, 0.15) * np.linspace(-1, 1, camera.width))
    sky_mask = (np.arange(camera.height)[:, None] < horizon_rows).view(np.uint8)
    pixels = np.dstack(np.meshgrid(*map(np.arange, size)))
    bearings = camera.unproject(pixels)
    drift_px = speed * camera.width * np.array([rng.choice([-1, 1]), rng.normal(0, 0.2)])

    def draw_clouds(image: np.ndarray, index: int) -> np.ndarray:
        rotation = sequence.truth.compute_relative_pose(0, index)[0]
        sources = (camera.project(bearings @ rotation) + drift_px * index).reshape(pixels.shape).astype(np.float32)
        sky = cv2.remap(clouds, sources.clip(-1e4, 1e4), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        return cv2.copyTo(sky, sky_mask, image.copy())

    return map_frames(sequence, draw_clouds)


def add_passing_vehicle(sequence: LabelledSequence, duration_s: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence under a blank sky, with a vehicle that covers all of the scene below it for `duration_s`.

    The vehicle is twice as long as the image is wide, and enters at the first frame.
    """
    camera = sequence.truth.camera
    sky_row_count = round(0.45 * camera.height)
    side = cv2.resize(make_texture("blocks", 512, seed)[:128], (2 * camera.width, camera.height - sky_row_count))

    def draw_vehicle(image: np.ndarray, index: int) -> np.ndarray:
        elapsed_s = (sequence.stamps_ns[index] - sequence.stamps_ns[0]) / 1e9
        shift = np.array([[1, 0, camera.width * (elapsed_s / duration_s - 2)], [0, 1, sky_row_count]])
        image = image.copy()
        image[:sky_row_count] = 200
        return cv2.warpAffine(side, shift, image.shape[::-1], image, borderMode=cv2.BORDER_TRANSPARENT)

    return map_frames(sequence, draw_vehicle)


def _follow_rotation(sequence: LabelledSequence, pixel: np.ndarray) -> np.ndarray:
    """Return the (frames, 2) positions of the direction that the middle frame shows at `pixel`."""
    orientations = sequence.truth.orientations
    camera = sequence.truth.camera
    direction = orientations[len(orientations) // 2] @ camera.unproject(pixel)[0]
    return np.nan_to_num(camera.project(direction @ orientations), nan=pixel[0]).clip(-1e4, 1e4)


def _make_body(size: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the texture and the elliptical or rectangular alpha mask of an object of `size` (width, height)."""
    texture = make_texture(str(rng.choice(TEXTURES)), 128, int(rng.integers(1 << 30)))
    texture = np.tile(texture, (size[1] // 128 + 1, size[0] // 128 + 1))[: size[1], : size[0]]
    rows, columns = np.abs(np.mgrid[-1 : 1 : size[1] * 1j, -1 : 1 : size[0] * 1j])
    exponent = rng.choice([2.5, 12])
    return cv2.GaussianBlur(texture, (3, 3), 0.7), np.uint8(255) * (rows**exponent + columns**exponent < 1)
