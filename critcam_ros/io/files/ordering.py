"""The order of files by capture time, and the separation of cameras that recorded at the same time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import median

from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import SECOND_NS, parse_camera_suffix, parse_name_time_ns

MIN_CAMERA_IMAGE_COUNT = 3  # fewer images are strays among those of another camera
MIN_CAMERA_VIDEO_COUNT = 2
MIN_CAMERA_SWITCH_RATIO = 0.25  # changes of camera / files, from which the cameras count as simultaneous
MIN_NAME_TIME_STEP_NS = 2_000_000  # digits with a smaller step are a counter
MAX_FILES_PER_NAME_TIME = 4  # more files share the start time of their session


def select_capture_times(files: Sequence[MediaFile]) -> list[int | None]:
    """Return each file's capture time in nanoseconds, or None. All are from the headers, or all from the names.

    The names are used if they are finer than the headers, or if more files have a time in their name.
    """
    header_times_ns = [file.summary.capture_ns for file in files]
    name_times_ns = [parse_name_time_ns(file.path.stem) for file in files]
    distinct_header_times_ns = {time_ns for time_ns in header_times_ns if time_ns is not None}
    distinct_name_times_ns = sorted({time_ns for time_ns in name_times_ns if time_ns is not None})
    steps_ns = [later - earlier for earlier, later in pairwise(distinct_name_times_ns)]
    has_counter = bool(steps_ns) and median(steps_ns) < MIN_NAME_TIME_STEP_NS
    if has_counter or len(distinct_name_times_ns) * MAX_FILES_PER_NAME_TIME < len(files):
        return header_times_ns
    if any(time_ns % SECOND_NS for time_ns in distinct_header_times_ns):
        are_names_better = len(distinct_name_times_ns) > 2 * len(distinct_header_times_ns)
    else:
        has_fractions = any(time_ns % SECOND_NS for time_ns in distinct_name_times_ns)
        are_names_better = has_fractions or len(distinct_name_times_ns) > len(distinct_header_times_ns)
    return name_times_ns if are_names_better else header_times_ns


def sort_by_capture_time(files: Sequence[MediaFile]) -> list[MediaFile]:
    """Return `files` stably sorted by time, unless most have none. One without a time follows its predecessor."""
    times_ns = select_capture_times(files)
    known_times_ns = [time_ns for time_ns in times_ns if time_ns is not None]
    if 2 * len(known_times_ns) <= len(files):
        return list(files)
    sort_keys = {}
    previous_ns = min(known_times_ns)
    for file, time_ns in zip(files, times_ns, strict=True):
        previous_ns = previous_ns if time_ns is None else time_ns
        sort_keys[file] = previous_ns
    return sorted(files, key=sort_keys.__getitem__)


def split_by_camera(files: Sequence[MediaFile]) -> list[list[MediaFile]]:
    """Return the files of each camera if they alternate, otherwise one list. The order is preserved.

    A camera is a directory, a device, an image size and a name suffix. Strays, and videos among images, join the
    camera with the most files.
    """
    images = [file for file in files if file.is_image]
    min_file_count = MIN_CAMERA_IMAGE_COUNT if images else MIN_CAMERA_VIDEO_COUNT
    cameras = {file: _identify_camera(file) for file in images or files}
    file_counts = Counter(cameras.values())
    camera_sequence = [camera for camera in cameras.values() if file_counts[camera] >= min_file_count]
    groups: dict[Hashable, list[MediaFile]] = {camera: [] for camera in camera_sequence}
    switch_count = sum(first != second for first, second in pairwise(camera_sequence))
    if switch_count <= max(len(groups), MIN_CAMERA_SWITCH_RATIO * len(camera_sequence)):
        return [list(files)]
    largest_group = groups[file_counts.most_common(1)[0][0]]
    for file in files:
        groups.get(cameras.get(file), largest_group).append(file)
    return list(groups.values())


def _identify_camera(file: MediaFile) -> Hashable:
    return file.path.parent, file.summary.device, file.summary.size, parse_camera_suffix(file.path.stem)
