"""From the paths that the user gives to the files that are read, in reading order."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.io.files.bands import merge_bands
from critcam_ros.io.files.duplicates import remove_duplicates, remove_secondary_files
from critcam_ros.io.files.listing import Omission, OmissionLog, format_names, is_sidecar, list_directory_tree
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import get_name_sort_key
from critcam_ros.io.files.ordering import sort_by_capture_time, split_by_camera
from critcam_ros.io.frames import WarningHandler


def select_files(paths: Sequence[Path], order_by_name: bool, warn: WarningHandler) -> list[list[MediaFile]]:
    """Return the files to read, as one list for each camera, and warn of those that are left out.

    Args:
        paths: Files and directories. Their order is kept, unless it is alphabetical as from a shell pattern.
        order_by_name: Keep the order of `paths` and the name order in a directory, with one frame for each image.
        warn: Receives one line for each reason for which files are left out.
    """
    omissions = OmissionLog()
    should_sort_paths = not order_by_name and _is_shell_order(paths)
    files_by_path = _list_files(sorted(paths, key=get_name_sort_key) if should_sort_paths else paths, omissions)
    files = remove_secondary_files([file for path_files in files_by_path for file in path_files], omissions)
    if order_by_name:
        files = _remove_videos_among_images(files, paths, omissions)
    elif len(files) > 1:
        files = merge_bands(remove_duplicates(files, omissions), warn)
    if not files:
        summary = f"{format_names(list(map(str, paths)))} contains no bag and no images or videos that can be read"
        raise InputError("; ".join([summary, *omissions.format_warnings()]))
    for message in omissions.format_warnings():
        warn(message)
    if order_by_name or len(files) == 1:
        return [files]
    if should_sort_paths:
        files = sort_by_capture_time(files)
    else:
        selected_files = set(files)
        batches = ([file for file in path_files if file in selected_files] for path_files in files_by_path)
        files = [file for batch in batches for file in sort_by_capture_time(batch)]
    cameras = split_by_camera(files)
    if len(cameras) > 1:
        descriptions = [f"{len(camera_files)} from {camera_files[0].name}" for camera_files in cameras]
        warn(f"{len(cameras)} cameras recorded at once, and are read in turn: {format_names(descriptions)}")
    return cameras


def _list_files(paths: Sequence[Path], omissions: OmissionLog) -> list[list[MediaFile]]:
    """Return the files of each path. A pattern such as DCIM/* also matches sidecars, which are ignored."""
    has_media = not all(map(is_sidecar, paths))
    files_by_path = [
        list_directory_tree(path, omissions) if path.is_dir() else [MediaFile(path, path.name)]
        for path in paths
        if path.is_dir() or not (has_media and is_sidecar(path))
    ]
    files = [file for path_files in files_by_path for file in path_files]
    if len(paths) > 1 and len({file.name for file in files}) < len(files):
        common_directory = os.path.commonpath([os.path.dirname(os.path.abspath(file.path)) for file in files])
        for file in files:
            file.name = os.path.relpath(file.path, common_directory)
    return files_by_path


def _is_shell_order(paths: Sequence[Path]) -> bool:
    """Return whether `paths` could be the expansion of one shell pattern, or of one pattern for each suffix."""
    runs = [list(run) for _, run in groupby(paths, lambda path: path.suffix)]
    has_run_per_suffix = len(runs) == len({path.suffix for path in paths}) < len(paths)
    return _is_alphabetical(paths) or (has_run_per_suffix and all(map(_is_alphabetical, runs)))


def _is_alphabetical(paths: Sequence[Path]) -> bool:
    """Return whether `paths` are sorted by code point, or as in a locale that ignores case and punctuation."""
    texts = list(map(str, paths))
    collation_keys = ["".join(filter(str.isalnum, text.casefold())) for text in texts]
    return texts == sorted(texts) or collation_keys == sorted(collation_keys)


def _remove_videos_among_images(
    files: list[MediaFile], paths: Sequence[Path], omissions: OmissionLog
) -> list[MediaFile]:
    """Return only the images, if there are any and `paths` has a directory."""
    images = [file for file in files if file.is_image]
    if not (images and any(path.is_dir() for path in paths)):
        return files
    for file in files:
        if not file.is_image:
            omissions.add_file(Omission.VIDEO_AMONG_IMAGES, file.name)
    return images
