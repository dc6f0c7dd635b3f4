"""The image files of a dataset, which may be smaller than the source's, and undistorted."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.export.dataset.undistortion import make_pinhole_camera, undistort_image
from critcam_ros.export.image_options import ImageOptions
from critcam_ros.export.keyframe_images import KeyframeFile, encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags, convert_stamp_to_time
from critcam_ros.frontend.working_image import convert_to_8_bit
from critcam_ros.io import png
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import RawImage


@dataclass(frozen=True)
class ImageConverter:
    """Converts images of the source. Each `camera` is that of the source, at full resolution."""

    options: ImageOptions = field(default_factory=ImageOptions)
    undistort: bool = False

    def get_output_camera(self, camera: Camera) -> Camera:
        """Return the camera of the exported image."""
        scaled_camera = self._scale_camera(camera)
        return make_pinhole_camera(scaled_camera) if self.undistort else scaled_camera

    def convert_pixels(self, pixels: np.ndarray, camera: Camera) -> np.ndarray:
        """Return an image or a mask, of any size that shows the whole view, as `get_output_camera` sees it."""
        scaled_camera = self._scale_camera(camera)
        resized = cv2.resize(pixels, (scaled_camera.width, scaled_camera.height), interpolation=cv2.INTER_AREA)
        return undistort_image(resized, scaled_camera) if self.undistort else resized

    def encode_frame(
        self, frame: Frame, camera: Camera, count_range: tuple[int, int] | None = None
    ) -> tuple[KeyframeFile, np.ndarray]:
        """Return a frame's 8-bit file, and its (height, width) grey or (height, width, 3) BGR uint8 pixels.

        `count_range` holds the 16-bit counts that become the grey levels 0 and 256; default: the frame's own.
        """
        assert frame.image
        image = frame.image
        options = self.options
        decoded = image.decode()
        pixels = self.convert_pixels(_convert_counts(decoded, count_range), camera)
        content, suffix = image.get_original_file() or (b"", ".jpg" if decoded.dtype == np.uint8 else ".png")
        # Nerfstudio reads a PNG's stored samples, which may be palette indices.
        has_other_samples = content.startswith(png.SIGNATURE) and not png.PngFile(memoryview(content)).is_8_bit_direct
        if self.undistort or decoded.dtype != np.uint8 or has_other_samples:  # the source's file no longer applies
            height, width = pixels.shape[:2]
            image = RawImage(pixels.tobytes(), width, height, pixels[0].size, "bgr8" if pixels.ndim == 3 else "mono8")
            options = replace(options, image_format=options.select_suffix(suffix)[1:])
        capture_time = frame.capture_time or (None if frame.name else convert_stamp_to_time(frame.stamp_ns))
        tags = KeyframeTags(self.get_output_camera(camera), frame.fix, capture_time)
        return encode_keyframe(image, tags, options), pixels

    def _scale_camera(self, camera: Camera) -> Camera:
        return camera.stretched(*self.options.compute_size((camera.width, camera.height)))


def _convert_counts(pixels: np.ndarray, count_range: tuple[int, int] | None) -> np.ndarray:
    if count_range is None or pixels.dtype == np.uint8:
        return convert_to_8_bit(pixels)
    low, high = count_range
    return cv2.convertScaleAbs(np.maximum(pixels, low) - np.uint16(low), alpha=256 / (high - low))
