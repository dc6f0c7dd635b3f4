"""A decoded video frame as an upright image with square pixels."""

from __future__ import annotations

import math
from typing import Any

import av
import cv2
import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.frontend.working_image import WORKING_PIXEL_COUNT
from critcam_ros.io.metadata import ImageMetadata
from critcam_ros.io.pixels import apply_orientation
from critcam_ros.io.video.colour import ColourConverter, extract_luma, has_ordinary_colours
from critcam_ros.io.video.layout import FrameLayout

MIN_LUMA_PIXEL_COUNT = 1280 * 720  # from this size, the conversion to BGR would cost more than the gate
_MIN_REDUCED_PIXEL_COUNT = 4 * WORKING_PIXEL_COUNT


class VideoImage:
    """For ordinary video, the BGR pixels equal cv2.VideoCapture's, and so do the gate's below MIN_LUMA_PIXEL_COUNT."""

    def __init__(self, video_frame: Any, layout: FrameLayout, converter: ColourConverter) -> None:
        self._video_frame = video_frame
        self._layout = layout
        self._converter = converter
        self._has_ordinary_colours = has_ordinary_colours(video_frame)
        self.stored_size = layout.get_view_size(video_frame.width, video_frame.height)
        self._square_pixel_size = layout.get_square_pixel_size(video_frame.width, video_frame.height)
        self.size = self._square_pixel_size[::-1] if layout.orientation > 4 else self._square_pixel_size

    @property
    def memory_bytes(self) -> int:
        return sum(plane.buffer_size for plane in self._video_frame.planes)

    def for_gate(self) -> np.ndarray:
        pixel_count = math.prod(self.stored_size)
        reduction = min(max(math.isqrt(pixel_count // _MIN_REDUCED_PIXEL_COUNT), 1), *self.stored_size)
        if not self._has_ordinary_colours:
            return self._render(reduction)
        luma = extract_luma(self._video_frame, reduction) if pixel_count >= MIN_LUMA_PIXEL_COUNT else None
        return self.decode() if luma is None else self._apply_layout(luma, reduction)

    def decode(self) -> np.ndarray:
        return self._render(1)

    def get_original_file(self) -> None:
        return None

    def read_metadata(self) -> ImageMetadata:
        return ImageMetadata()

    def _render(self, reduction: int) -> np.ndarray:
        try:
            pixels = self._converter.convert_to_array(self._video_frame, reduction)
        except av.FFmpegError as error:
            pixel_format = self._video_frame.format.name
            raise InputError(f"the pixel format {pixel_format} cannot be converted: {error.strerror}") from None
        return self._apply_layout(pixels, reduction)

    def _apply_layout(self, pixels: np.ndarray, reduction: int) -> np.ndarray:
        width, height = self._layout.get_view_size(pixels.shape[1], pixels.shape[0])
        view = pixels[-height:, -width:] if self._layout.is_view_last else pixels[:height, :width]
        size = tuple(side // reduction for side in self._square_pixel_size)
        if size != (width, height):
            view = cv2.resize(view, size, interpolation=cv2.INTER_CUBIC)
        return apply_orientation(view, self._layout.orientation)
