"""The size and the file format of saved images."""

from __future__ import annotations

from dataclasses import dataclass

from critcam_ros.errors import InputError
from critcam_ros.frontend.working_image import MIN_SIDE

IMAGE_FORMATS = ("auto", "jpg", "png")


@dataclass(frozen=True)
class ImageOptions:
    """The values of --max-size and --format. `auto` keeps a JPEG or PNG, and otherwise chooses by the bit depth."""

    max_size_px: int | None = None  # of the longer side; a smaller image is not enlarged
    image_format: str = "auto"

    def __post_init__(self) -> None:
        if self.max_size_px is not None and self.max_size_px < MIN_SIDE:
            raise InputError(f"--max-size is {self.max_size_px}; expected at least {MIN_SIDE} pixels")
        if self.image_format not in IMAGE_FORMATS:
            raise InputError(f"--format is {self.image_format!r}; expected one of {', '.join(IMAGE_FORMATS)}")

    def compute_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the (width, height) at which an image of `size` is saved. Raises InputError if it is too small."""
        if self.max_size_px is None or max(size) <= self.max_size_px:
            return size
        width, height = (round(side * self.max_size_px / max(size)) for side in size)
        if min(width, height) < MIN_SIDE:
            raise InputError(
                f"--max-size {self.max_size_px} gives {width}x{height} images; expected at least {MIN_SIDE} per side"
            )
        return width, height

    def select_suffix(self, default_suffix: str) -> str:
        """Return the file suffix, with its dot."""
        return default_suffix if self.image_format == "auto" else f".{self.image_format}"
