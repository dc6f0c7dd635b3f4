"""Depth images and second cameras' images as files. Depth is stored without loss."""

from __future__ import annotations

import re

import cv2
import numpy as np

from critcam_ros.export.keyframe_images import KeyframeFile, encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags
from critcam_ros.io.companions import Companion, DepthImage

_MAX_DIRECTORY_NAME_LENGTH = 200
_TIFF_OPTIONS = (cv2.IMWRITE_TIFF_COMPRESSION, 8)  # Deflate


def encode_companion(companion: Companion, tags: KeyframeTags) -> KeyframeFile:
    """Return a PNG of integer values, a TIFF of floating-point depth, or a camera's image as for a keyframe."""
    image = companion.image
    if not isinstance(image, DepthImage):
        file = encode_keyframe(image, tags)
        return KeyframeFile(file.suffix, file.raw_content or file.content)
    values = image.read_values()
    if values.dtype == np.uint16:
        return KeyframeFile(".png", cv2.imencode(".png", values)[1].tobytes())
    return KeyframeFile(".tiff", cv2.imencode(".tiff", values, _TIFF_OPTIONS)[1].tobytes())


def get_directory_name(topic: str) -> str:
    """Return the name of a topic's directory: `camera.depth.image_raw` for /camera/depth/image_raw."""
    return ".".join(re.findall(r"\w+", topic, re.ASCII))[-_MAX_DIRECTORY_NAME_LENGTH:].lstrip(".") or "unnamed"
