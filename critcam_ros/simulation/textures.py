"""Random tileable grey textures and their mipmaps."""

from __future__ import annotations

import cv2
import numpy as np

TEXTURES = ("leaves", "blocks", "grain", "tiles")
MIPMAP_LEVEL_COUNT = 7
_FRACTAL_NOISE_SIGMA = 42  # grey levels


def make_texture(name: str, size_px: int, seed: int) -> np.ndarray:
    """Return a (size_px, size_px) uint8 texture; `size_px` is a power of two and `name` one of TEXTURES.

    `leaves` and `blocks` are dead-leaves models with sharp edges, `grain` is fractal noise without edges, and
    `tiles` is nearly periodic.
    """
    rng = np.random.default_rng(seed)
    if name == "grain":
        return _make_fractal_noise(rng, size_px)
    if name == "tiles":
        pattern = _make_tile_pattern(rng, size_px)
    else:
        pattern = _make_dead_leaves(rng, size_px, is_rounded=name == "leaves")
    return cv2.addWeighted(pattern, 0.8, _make_fractal_noise(rng, size_px), 0.4, -26)


def build_mipmap(texture: np.ndarray) -> np.ndarray:
    """Return the (MIPMAP_LEVEL_COUNT * (n + 1), n + 1, 2) mipmap of an (n, n) texture.

    Levels are upsampled to n and stacked vertically. Channel 1 holds the next coarser level, so that one look-up
    reads both levels of a trilinear filter.
    """
    size_px = len(texture)
    levels = [texture]
    for _ in range(MIPMAP_LEVEL_COUNT):
        texture = cv2.pyrDown(np.pad(texture, 2, "wrap"))[1:-1, 1:-1]
        levels.append(_upsample(texture, size_px))
    padded_levels = [np.pad(level, (0, 1), "wrap") for level in levels]
    return cv2.merge([np.vstack(padded_levels[:-1]), np.vstack(padded_levels[1:])])


def _upsample(texture: np.ndarray, size_px: int) -> np.ndarray:
    """Map texel i to texel i * size_px / len(texture), the convention of pyrDown, so that no level is shifted."""
    factor = size_px // len(texture)
    start = factor + factor // 2
    upsampled = cv2.resize(np.pad(texture, 1, "wrap"), None, fx=factor, fy=factor)[start - 1 :, start - 1 :]
    return cv2.blur(upsampled, (2, 2))[1 : size_px + 1, 1 : size_px + 1]


def _make_fractal_noise(rng: np.random.Generator, size_px: int) -> np.ndarray:
    field = np.zeros((4, 4), np.float32)
    octave_gain = rng.uniform(0.95, 1.2)
    while len(field) < size_px // 2:
        field = octave_gain * cv2.pyrUp(np.pad(field, 2, "wrap"))[4:-4, 4:-4]
        field += rng.standard_normal(field.shape, np.float32)
    return _upsample((128 + field * (_FRACTAL_NOISE_SIGMA / field.std())).clip(0, 255).astype(np.uint8), size_px)


def _make_tile_pattern(rng: np.random.Generator, size_px: int) -> np.ndarray:
    tile_count = int(rng.choice([32, 64]))  # per side
    periodic_levels = np.tile(rng.uniform(60, 200, (2, 2)), (tile_count // 2, tile_count // 2))
    grey_levels = periodic_levels + rng.normal(0, 14, (tile_count, tile_count))
    return cv2.resize(grey_levels.clip(0, 255).astype(np.uint8), (size_px, size_px), interpolation=cv2.INTER_NEAREST)


def _make_dead_leaves(rng: np.random.Generator, size_px: int, is_rounded: bool) -> np.ndarray:
    """Draw mutually occluding polygons with the power-law size distribution of natural images."""
    polygon_count = 5 * size_px
    radii_px = np.minimum(3.5 * (size_px / 1024) ** 0.5 / np.sqrt(rng.random(polygon_count)), size_px / 12)
    radii_px = np.sort(radii_px)[::-1]
    angles_rad = np.arange(7) * (2 * np.pi / 7) if is_rounded else (np.arange(4) + 0.5) * (np.pi / 2)
    outlines = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]) * rng.uniform(0.6, 1.8, (polygon_count, 1, 2))
    if is_rounded:
        outlines = outlines * rng.uniform(0.5, 1.3, (polygon_count, len(angles_rad), 1))
    polygons = (rng.uniform(0, size_px, (polygon_count, 1, 2)) + outlines * radii_px[:, None, None]).astype(np.int32)
    image = np.full((size_px, size_px), 128, np.uint8)
    for polygon, grey_level in zip(polygons, rng.uniform(15, 240, polygon_count).tolist(), strict=True):
        cv2.fillConvexPoly(image, polygon, (grey_level,))
    return image
