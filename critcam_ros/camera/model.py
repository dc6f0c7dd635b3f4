"""Camera models: pixels to bearings and back. Pixel (0, 0) is the centre of the top left pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from critcam_ros.camera import model_kernels
from critcam_ros.camera.calibration import Calibration
from critcam_ros.camera.calibration_formats import read_calibration
from critcam_ros.errors import InputError
from critcam_ros.text_files import prefix_errors

GUESSED_FOV_DEG = 70.0  # along the longer side; between that of a phone and of a drone camera
MIN_FISHEYE_FOV_DEG = 140.0
LOG_FOCAL_SIGMAS = {"calibration": 0.06, "exif": 0.08, "fov": 0.1, "estimate": 0.1, "guess": 0.3}
ASPECT_RATIO_TOLERANCE = 0.02
MAX_SIDE_PX = 32_768


@dataclass(frozen=True)
class Camera:
    """Intrinsics. `distortion` is OpenCV's k1 k2 p1 p2 [k3 [k4 k5 k6]], or k1 to k4 of a fisheye.

    A width and height of 0 mean "the size of the images". `source` is one of calibration, exif,
    fov and guess, and sets the prior uncertainty of the focal length.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    source: str = "calibration"

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(float(value) for value in self.distortion))
        for value in (self.fx, self.fy, self.cx, self.cy, *self.distortion):
            if not math.isfinite(value):
                raise InputError(f"the calibration contains {value}, which is not a finite number")
        if min(self.fx, self.fy) <= 0 or not 0.25 <= self.fx / self.fy <= 4:
            raise InputError(f"fx and fy must be positive and within a factor of 4, not {self.fx:g} and {self.fy:g}")
        if (self.width, self.height) != (0, 0):
            self._validate_image_size()
        valid_counts = (0, 4) if self.fisheye else (0, 4, 5, 8)
        if len(self.distortion) not in valid_counts:
            expected = " or ".join(map(str, valid_counts[1:]))
            raise InputError(f"this camera model takes {expected} distortion coefficients, not {len(self.distortion)}")

    def _validate_image_size(self) -> None:
        size = f"{self.width}x{self.height}"
        if not (0 < self.width <= MAX_SIDE_PX and 0 < self.height <= MAX_SIDE_PX):
            raise InputError(f"the calibration's image size is {size}; expected 1 to {MAX_SIDE_PX} pixels per side")
        longer_side = max(self.width, self.height)
        if not 0.05 <= self.fx / longer_side <= 1000:
            raise InputError(f"fx is {self.fx:g}, which is implausible for a {size} image; expected a value in pixels")
        if max(abs(self.cx), abs(self.cy)) > 100 * longer_side:
            raise InputError(f"the principal point ({self.cx:g}, {self.cy:g}) lies far outside the {size} image")

    @classmethod
    def from_file(cls, path: str | Path, name: str | None = None, rectified: bool = False, topic: str = "") -> Camera:
        """Return the camera of a calibration file, for its raw or its `rectified` images.

        Of several cameras, select the one called `name`, else the one that `topic` identifies, else the first.
        """
        with prefix_errors(path):
            camera = cls.from_calibration(read_calibration(path, name, topic), rectified)
            if camera is None:
                raise InputError("the focal length is 0: this camera was never calibrated")
            return camera

    @classmethod
    def from_calibration(cls, calibration: Calibration, rectified: bool = False) -> Camera | None:
        """Return the camera of the raw or the `rectified` images; None if `calibration` is empty (REP 104)."""
        intrinsics = calibration.get_intrinsics(rectified)
        return None if intrinsics is None else cls(calibration.width, calibration.height, *intrinsics)

    @classmethod
    def from_fov(cls, width: int, height: int, horizontal_deg: float) -> Camera:
        """Return a centred pinhole camera or, from MIN_FISHEYE_FOV_DEG, an equidistant fisheye."""
        if not 0 < horizontal_deg < 360:
            raise InputError(f"the field of view must lie between 0 and 360 degrees, not {horizontal_deg:g}")
        half_angle_rad = math.radians(horizontal_deg) / 2
        fisheye = horizontal_deg >= MIN_FISHEYE_FOV_DEG
        focal = width / 2 / (half_angle_rad if fisheye else math.tan(half_angle_rad))
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, (), fisheye, "fov")

    @classmethod
    def guess(cls, width: int, height: int) -> Camera:
        """Return a centred pinhole camera with a field of view of GUESSED_FOV_DEG."""
        focal = max(width, height) / 2 / math.tan(math.radians(GUESSED_FOV_DEG) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, source="guess")

    @cached_property
    def matrix(self) -> np.ndarray:
        """The (3, 3) camera matrix K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def focal(self) -> float:
        """The mean focal length in pixels."""
        return (self.fx + self.fy) / 2

    @property
    def intrinsics_sigmas(self) -> tuple[float, float, float]:
        """The prior sigmas of log(focal length) and of two radial terms in sin^2 of the off-axis angle."""
        radial_sigma = 0.05 if any(self.distortion) else 0.2
        return LOG_FOCAL_SIGMAS[self.source], radial_sigma, radial_sigma

    def scaled(self, width: int, height: int) -> Camera:
        """Return the camera for its images resized to `width` x `height`."""
        if not self.width:
            return replace(self, width=width, height=height)
        scale_x = width / self.width
        scale_y = height / self.height
        if abs(scale_x / scale_y - 1) > ASPECT_RATIO_TOLERANCE + 1 / min(width, height):
            raise InputError(
                f"the image is {width}x{height} but the calibration is for {self.width}x{self.height}, "
                "another aspect ratio"
            )
        return self.stretched(width, height)

    def stretched(self, width: int, height: int) -> Camera:
        """Return the camera for its images resized to `width` x `height`, which may be another aspect ratio."""
        scale_x = width / self.width
        scale_y = height / self.height
        cx = (self.cx + 0.5) * scale_x - 0.5
        cy = (self.cy + 0.5) * scale_y - 0.5
        return replace(self, width=width, height=height, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (n, 3) unit bearings of (n, 2) pixels."""
        pixels = np.ascontiguousarray(pixels, float).reshape(-1, 2)
        if self.fisheye:  # not cv2.fisheye: it uses the plane z = 1, which cannot represent angles from 90 degrees
            return model_kernels.unproject_fisheye(pixels, self._intrinsics, *self._fisheye_table)
        return model_kernels.unproject_pinhole(pixels, self._intrinsics, any(self.distortion))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return the (n, 2) pixels of (n, 3) points in the camera's frame. Invisible points map far outside."""
        points = np.ascontiguousarray(points, float).reshape(-1, 3)
        if self.fisheye:
            return model_kernels.project_fisheye(points, self._intrinsics, *self._fisheye_table)
        return model_kernels.project_pinhole(points, self._intrinsics, self._max_squared_radius)

    @cached_property
    def _intrinsics(self) -> np.ndarray:
        """The (12,) fx, fy, cx, cy and the distortion, padded with zeros."""
        padding = (0.0,) * (8 - len(self.distortion))
        return np.array((self.fx, self.fy, self.cx, self.cy, *self.distortion, *padding), float)

    @cached_property
    def _max_squared_radius(self) -> float:
        return model_kernels.find_max_squared_radius(self._intrinsics) if any(self.distortion) else math.inf

    @cached_property
    def _fisheye_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Image radii in focal lengths and their off-axis angles in radians, over the monotonic range."""
        angles = np.linspace(0, math.pi, 4001)
        radii = angles * np.polyval([*reversed(self.distortion), 1], angles**2)
        count = _count_increasing(radii)
        return radii[:count], angles[:count]


def _count_increasing(values: np.ndarray) -> int:
    """Return the length of the strictly increasing prefix of (n,) values."""
    return int(np.argmin(np.append(np.diff(values) > 0, False))) + 1
