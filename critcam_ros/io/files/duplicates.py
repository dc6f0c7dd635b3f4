"""Files that repeat another file's content: links, copies, proxies, and the other formats of one photo."""

from __future__ import annotations

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from critcam_ros.io.files import names
from critcam_ros.io.files.listing import Omission, OmissionLog
from critcam_ros.io.files.media_file import MediaFile

MAX_LIVE_PHOTO_DURATION_S = 4.0
_EDITED_IPHONE_PREFIX = re.compile(r"^img_e(?=\d{4}$)")


def remove_secondary_files(files: Sequence[MediaFile], omissions: OmissionLog) -> list[MediaFile]:
    """Return `files` without raw images, thumbnails, proxies, Live Photo videos and HEIC copies of JPEGs."""
    image_stems = {file.path.stem.casefold() for file in files if file.is_image}
    image_keys = {_get_sibling_key(file) for file in files if file.is_image}
    jpeg_keys = {_get_sibling_key(file) for file in files if file.path.suffix.lower() in (".jpg", ".jpeg")}
    has_video = any(file.path.suffix.lower() in names.VIDEO_SUFFIXES for file in files)

    def find_omission(file: MediaFile) -> Omission | None:
        suffix = file.path.suffix.lower()
        if suffix in names.UNSUPPORTED_IMAGE_SUFFIXES:  # raw files may have a directory of their own
            return Omission.OTHER_FORMAT if file.path.stem.casefold() in image_stems else Omission.UNSUPPORTED_IMAGE
        if suffix == ".thm" or (suffix in names.PROXY_SUFFIXES and has_video):
            return Omission.PREVIEW
        if suffix in names.HEIF_SUFFIXES and _get_sibling_key(file) in jpeg_keys:
            return Omission.OTHER_FORMAT
        # A video's poster image has the video's name too.
        is_phone_video = not file.is_image and (suffix == ".mov" or file.path.name.startswith("IMG_"))
        if is_phone_video and _get_sibling_key(file) in image_keys:
            return Omission.LIVE_PHOTO if file.summary.duration_s <= MAX_LIVE_PHOTO_DURATION_S else None
        return None

    return _remove_files(files, {file: find_omission(file) for file in files}, omissions)


def remove_duplicates(files: Sequence[MediaFile], omissions: OmissionLog) -> list[MediaFile]:
    """Return `files` with one file for each photo or video. Equal files with different names are distinct frames."""
    omission_by_file: dict[MediaFile, Omission | None] = {}
    real_paths = set()
    originals_by_stem: dict[str, list[MediaFile]] = defaultdict(list)
    for file in sorted(files, key=_get_preference_key):
        real_path = os.path.realpath(file.path)
        originals = originals_by_stem[_EDITED_IPHONE_PREFIX.sub("img_", file.path.stem.casefold())]
        if real_path in real_paths or any(_is_copy(file, original) for original in originals):
            omission_by_file[file] = Omission.DUPLICATE
        elif any(_is_conversion(file, original) for original in originals):
            omission_by_file[file] = Omission.OTHER_FORMAT
        else:
            originals.append(file)
        real_paths.add(real_path)
    return _remove_files(files, omission_by_file, omissions)


def _remove_files(
    files: Sequence[MediaFile], omission_by_file: dict[MediaFile, Omission | None], omissions: OmissionLog
) -> list[MediaFile]:
    for file in files:
        if omission := omission_by_file.get(file):
            omissions.add_file(omission, file.name)
    return [file for file in files if not omission_by_file.get(file)]


def _get_sibling_key(file: MediaFile) -> str:
    return str(file.path.with_suffix("")).casefold()


def _get_preference_key(file: MediaFile) -> tuple[bool, int, int, int]:
    """Return a key that orders an original before its links, its copies in subdirectories and its conversions."""
    format_rank = names.IMAGE_SUFFIXES.index(file.path.suffix.lower()) if file.is_image else 0
    return file.path.is_symlink(), len(file.path.parts), format_rank, len(file.path.stem)


def _is_copy(file: MediaFile, original: MediaFile) -> bool:
    try:
        return (
            file.size_bytes == original.size_bytes
            and file.summary == original.summary
            and filecmp.cmp(file.path, original.path, shallow=False)
        )
    except OSError:
        return False


def _is_conversion(file: MediaFile, original: MediaFile) -> bool:
    """Return whether two images of one name show one exposure. Sibling directories may hold synchronized cameras."""
    if not (file.is_image and original.is_image and original.path.parent in file.path.parents):
        return False
    return file.summary.capture_ns is not None and file.summary.capture_ns == original.summary.capture_ns
