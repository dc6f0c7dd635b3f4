"""Photo files with EXIF tags."""

import zlib

import numpy as np
from PIL import ExifTags, Image

from critcam_ros.io.exif import ImageTag

EXIF_TAG_IDS = {name: tag_id for tag_id, name in ExifTags.TAGS.items()}


def make_exif(orientation=1, gps_tags=None, **photo_tags):
    """Return an EXIF block. `photo_tags` are tags of the Exif IFD, by Pillow's names."""
    exif = Image.Exif()
    exif[ImageTag.ORIENTATION] = orientation
    exif[ImageTag.PHOTO_DIRECTORY] = {EXIF_TAG_IDS[name]: value for name, value in photo_tags.items()}
    exif[ImageTag.GPS_DIRECTORY] = gps_tags or {}
    return exif.tobytes()


def write_photo(path, orientation=1, gps_tags=None, size=(64, 48), **photo_tags):
    """Write a JPEG of noise that differs for each path, whatever the suffix, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32(f"{path.parent.name}/{path.name}".encode()))
    pixels = rng.integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, "JPEG", exif=make_exif(orientation, gps_tags, **photo_tags))
    return path
