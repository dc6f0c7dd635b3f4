"""Convert an input image to a View: the working-size image with its intrinsics and mask."""

from __future__ import annotations

import math
from pathlib import Path

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.frontend.intensity_range import IntensityRange
from critcam_ros.frontend.view import View
from critcam_ros.frontend.working_image import get_working_size, make_working_image, update_intensity_range

MAX_MASK_ASPECT_ERROR = 0.05
MAX_STATED_LOG_FOCAL_ERROR = 0.15


class Preprocessor:
    """Makes the views of one camera's images.

    Args:
        camera: The stated intrinsics, at any size of the images' aspect ratio; None if unknown.
        fov_deg: The horizontal field of view, used unless `camera` is a calibration; 0 if unknown.
        mask: (height, width) uint8, 255 where the scene is visible, at any size of the images' aspect ratio.
    """

    _working_camera: Camera
    _working_mask: np.ndarray | None

    def __init__(self, camera: Camera | None = None, fov_deg: float = 0.0, mask: np.ndarray | None = None) -> None:
        self.stated_camera = camera
        self.camera = camera  # in use: a calibration, or else the best of `fov_deg`, EXIF, an estimate and a guess
        self._estimated_camera: Camera | None = None
        self._fov_deg = fov_deg
        self._mask = mask
        self._image_size: tuple[int, int] | None = None
        self._intensity_range: IntensityRange | None = None  # of the last 16-bit image

    @classmethod
    def from_config(cls, camera: Camera | None, config: GateConfig) -> Preprocessor:
        """Return a preprocessor with the `fov_deg` and the `mask` file of `config`."""
        return cls(camera, config.fov_deg, read_mask(config.mask) if config.mask else None)

    def make_view(self, image: np.ndarray) -> View:
        """Return the view of a uint8 or uint16 grey, BGR or BGRA image. An InputError leaves the state unchanged."""
        intensity_range = update_intensity_range(image, self._intensity_range)
        working_image = make_working_image(image, intensity_range)
        if (image_size := (image.shape[1], image.shape[0])) != self._image_size:
            self._prepare(image_size, self._fov_deg, self._mask)
        self._intensity_range = intensity_range
        return View(working_image, self._working_camera, self._working_mask)

    def set_camera(self, camera: Camera | None) -> None:
        """Use other intrinsics from the next image on."""
        if camera != self.stated_camera:
            self.stated_camera = self.camera = camera
            self._estimated_camera = None
            self._image_size = None

    def reconfigure(self, config: GateConfig) -> None:
        """Apply the `fov_deg` and `mask` of `config`. An InputError leaves the state unchanged."""
        mask = read_mask(config.mask) if config.mask else None
        if self._image_size:
            self._prepare(self._image_size, config.fov_deg, mask)
        self._fov_deg = config.fov_deg
        self._mask = mask

    def reset_bit_depth(self) -> None:
        """Estimate the range of 16-bit images again from the next one."""
        self._intensity_range = None

    def set_estimated_camera(self, camera: Camera | None) -> None:
        """Use an estimate of the intrinsics from the next image on, or with None, stop using one.

        It replaces a guess. It replaces a stated field of view or EXIF focal length only if it contradicts that.
        """
        if camera != self._estimated_camera and self._image_size:
            self._estimated_camera = camera
            self._prepare(self._image_size, self._fov_deg, self._mask)

    def is_correction_of(self, previous: Camera) -> bool:
        """Return whether the camera in use corrects `previous`. A change between two measured cameras is a zoom."""
        stated = self.stated_camera
        return not (stated and stated is self.camera and stated.source == previous.source in ("calibration", "exif"))

    def _prepare(self, image_size: tuple[int, int], fov_deg: float, mask: np.ndarray | None) -> None:
        camera = self.stated_camera or Camera.guess(*image_size)
        if fov_deg and camera.source != "calibration":
            camera = Camera.from_fov(*image_size, fov_deg)
        estimate = self._estimated_camera
        if (
            estimate
            and camera.source != "calibration"
            and estimate.width * image_size[1] == estimate.height * image_size[0]
        ):
            estimate = estimate.scaled(*image_size)
            focal_error = abs(math.log(estimate.focal / camera.scaled(*image_size).focal))
            camera = estimate if camera.source == "guess" or focal_error > MAX_STATED_LOG_FOCAL_ERROR else camera
        working_size = get_working_size(*image_size)
        working_camera = camera.scaled(*image_size).scaled(*working_size)
        self._working_mask = None if mask is None else resize_mask(mask, working_size)
        self._working_camera = working_camera
        self.camera = camera
        self._image_size = image_size


def make_view(image: np.ndarray, camera: Camera | None = None, mask: np.ndarray | None = None) -> View:
    """Return the view of a single image. See Preprocessor for the parameters."""
    return Preprocessor(camera, mask=mask).make_view(image)


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the mask at `size` (width, height): 255 where all source pixels are 255, else 0."""
    width, height = size
    mask_height, mask_width = mask.shape
    if abs(mask_width * height / (mask_height * width) - 1) > MAX_MASK_ASPECT_ERROR:
        raise InputError(f"mask is {mask_width}x{mask_height}; expected the images' aspect ratio, {width / height:.2f}")
    return cv2.compare(cv2.resize(mask, size, interpolation=cv2.INTER_AREA), 254, cv2.CMP_GT)  # type: ignore[call-overload]


def read_mask(name: str) -> np.ndarray:
    """Return the (height, width) uint8 mask in an image file: 0 where the file is black, else 255."""
    path = Path(name).expanduser()
    has_content = path.is_file() and path.stat().st_size > 0
    # cv2.imread crashes on a path that is not UTF-8.
    mask = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE) if has_content else None
    if mask is None:
        raise InputError(f"mask {name} is missing or is not an image")
    if not mask.any():
        raise InputError(f"mask {name} is entirely black; black marks the pixels to ignore")
    return np.where(mask > mask.max() / 2, np.uint8(255), np.uint8(0))
