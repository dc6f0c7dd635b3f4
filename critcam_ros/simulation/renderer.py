"""Render a Scene with any camera model, by ray casting with trilinear texture filtering."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.simulation.scene import NOMINAL_DEPTH_M, Scene
from critcam_ros.simulation.textures import MIPMAP_LEVEL_COUNT, build_mipmap, make_texture

_TEXTURE_PERIOD_M = 3.6 * NOMINAL_DEPTH_M
_SKY_TEXTURE_PERIOD_M = 300 * NOMINAL_DEPTH_M
_LIGHT_DIRECTION = np.array([0.55, 0.25, 0.79])
_CULLING_BLOCKS_PER_ROW = 20
_SKY_SHADING = 0  # a sentinel: no lit face is this dark


class Renderer:
    """Renders one scene with one camera. `texture` is one of TEXTURES; `seed` selects it and its offset per face."""

    def __init__(self, scene: Scene, camera: Camera, texture: str, seed: int) -> None:
        self._scene = scene
        self._focal_px = camera.focal
        self._texture_size_px = 1024 if camera.width <= 400 else 2048 if camera.width <= 1000 else 4096
        self._mipmap = build_mipmap(make_texture(texture, self._texture_size_px, seed))

        pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
        self._rays = camera.unproject(pixels).astype(np.float32).reshape(camera.height, camera.width, 3)
        self._block_size_px = -(-camera.width // _CULLING_BLOCKS_PER_ROW)
        block_centres = pixels[:: self._block_size_px, :: self._block_size_px] + (self._block_size_px - 1) / 2
        self._block_rays = camera.unproject(block_centres)
        self._block_row_count = len(block_centres)

        # Per face. Texture coordinates (u, v) are in texture periods.
        self._texture_periods_m = np.where(scene.is_sky, _SKY_TEXTURE_PERIOD_M, _TEXTURE_PERIOD_M)
        self._uv_extents = np.linalg.norm(scene.edges, axis=2) / self._texture_periods_m[:, None]
        self._uv_offsets = np.random.default_rng(seed).random(self._uv_extents.shape) - self._uv_extents // 2
        normals = np.cross(scene.edges[:, 0], scene.edges[:, 1])
        diffuse_shading = 195 + 75 * normals @ _LIGHT_DIRECTION / np.linalg.norm(normals, axis=1)
        self._face_shading = np.where(scene.is_sky, _SKY_SHADING, diffuse_shading).astype(np.uint8)

    def render(self, centre: np.ndarray, orientation: np.ndarray) -> np.ndarray:
        """Return the (height, width) uint8 image at a (3,) `centre` and a (3, 3) optical-to-world `orientation`."""
        u, v, footprint, shading = self._cast_rays(centre, orientation)
        albedo = self._sample_texture(u, v, footprint)
        sky = cv2.convertScaleAbs(albedo, alpha=0.08, beta=205)
        sky_mask = (shading == _SKY_SHADING).view(np.uint8)
        image = cv2.copyTo(sky, sky_mask, cv2.multiply(albedo, shading, scale=1 / 255))
        return cv2.GaussianBlur(image, (3, 3), 0.55)

    def _sample_texture(self, u: np.ndarray, v: np.ndarray, footprint: np.ndarray) -> np.ndarray:
        size_px = self._texture_size_px
        level = np.log2(footprint * np.float32(size_px / self._focal_px)).clip(0, MIPMAP_LEVEL_COUNT - 0.001)
        fine_level = np.floor(level)
        columns = (u - np.floor(u)) * size_px
        rows = (v - np.floor(v)) * size_px + fine_level * (size_px + 1)
        fine, coarse = cv2.split(cv2.remap(self._mipmap, columns, rows, cv2.INTER_LINEAR))
        coarse_weight = level - fine_level
        return cv2.blendLinear(fine, coarse, 1 - coarse_weight, coarse_weight)

    def _cast_rays(self, centre: np.ndarray, orientation: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return per pixel: u, v, the footprint in texture periods per radian, and the uint8 shading."""
        u, v, depth_buffer = np.zeros((3, *self._rays.shape[:2]), np.float32)  # the buffer holds inverse ranges
        footprint_scale = np.ones_like(depth_buffer)
        shading = np.full(depth_buffer.shape, _SKY_SHADING, np.uint8)
        for face_index, ray_to_face, roi in self._cull_faces(*self._scene.find_front_faces(centre, orientation)):
            extent = self._uv_extents[face_index]
            offset = self._uv_offsets[face_index]
            ray_to_texture = ray_to_face.copy()
            ray_to_texture[:2] = ray_to_face[:2] * extent[:, None] + np.outer(offset, ray_to_face[2])
            face_u, face_v, inverse_range = cv2.split(cv2.transform(self._rays[roi], ray_to_texture))
            face_u = cv2.divide(face_u, inverse_range)
            face_v = cv2.divide(face_v, inverse_range)
            min_u, min_v = offset.tolist()
            max_u, max_v = (offset + extent).tolist()
            is_inside = (face_u >= min_u) & (face_u <= max_u) & (face_v >= min_v) & (face_v <= max_v)
            is_visible = is_inside & (inverse_range > depth_buffer[roi])
            face_scale = float(np.linalg.norm(ray_to_face[2]) ** 0.5 / self._texture_periods_m[face_index])
            np.copyto(u[roi], face_u, where=is_visible)
            np.copyto(v[roi], face_v, where=is_visible)
            np.copyto(depth_buffer[roi], inverse_range, where=is_visible)
            np.copyto(footprint_scale[roi], face_scale, where=is_visible)
            np.copyto(shading[roi], self._face_shading[face_index], where=is_visible)
        # range / sqrt(cos(incidence angle)) is the geometric mean of the footprint's minor and major axes.
        depth_buffer = np.maximum(depth_buffer, 1e-6)
        return u, v, footprint_scale / (depth_buffer * np.sqrt(depth_buffer)), shading

    def _cull_faces(
        self, face_indices: np.ndarray, homographies: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, tuple[slice, slice]]]:
        """Yield the index, homography and image region of each face that may be visible in some block of pixels."""
        edge_planes = np.concatenate([homographies[:, :2], homographies[:, 2:] - homographies[:, :2]], axis=1)
        edge_planes /= np.linalg.norm(edge_planes, axis=2, keepdims=True)
        edge_distances_rad = (edge_planes @ self._block_rays.T).min(axis=1)  # (faces, blocks), positive inside
        margin_rad = 0.9 * self._block_size_px / self._focal_px
        # Occlusion culling: a face that covers a block hides the faces that are farther over the whole block.
        inverse_ranges = homographies[:, 2] @ self._block_rays.T
        max_deviations = margin_rad * np.linalg.norm(homographies[:, 2:], axis=2)
        occluder_bounds = np.where(edge_distances_rad > margin_rad, inverse_ranges - max_deviations, 0).max(axis=0)
        may_be_visible = (edge_distances_rad > -margin_rad) & (inverse_ranges + max_deviations > occluder_bounds)
        for index in np.flatnonzero(may_be_visible.any(axis=1)):
            block_mask = may_be_visible[index].reshape(self._block_row_count, -1).view(np.uint8)
            x, y, width, height = (value * self._block_size_px for value in cv2.boundingRect(block_mask))
            yield face_indices[index], homographies[index], np.s_[y : y + height, x : x + width]
