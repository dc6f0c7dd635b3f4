"""One camera for all keyframes of an uncalibrated lens, in colmap/cameras.txt and in EXIF."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.export.keyframe_images import tag_keyframe_file
from critcam_ros.export.keyframe_tags import KeyframeTags
from critcam_ros.export.run_directory import RunDirectory, SavedFrame, format_crc32

PROVISIONAL_SOURCES = ("guess", "estimate")


def unify_cameras(cameras: Mapping[int, Camera]) -> dict[int, Camera]:
    """Return the camera of each frame, given those that were recorded, by frame number and in order.

    The guesses and estimates of one image size are one lens, and get the last estimate if there is one. So are the
    cameras from `fov_deg`, which get the last of them.
    """
    best_cameras: dict[object, Camera] = {}
    for camera in sorted(cameras.values(), key=lambda camera: camera.source == "estimate"):
        best_cameras[_get_lens_key(camera)] = camera
    return {frame: best_cameras[_get_lens_key(camera)] for frame, camera in cameras.items()}


def write_estimated_focal_lengths(
    run: RunDirectory, saved_frames: Iterable[SavedFrame], cameras: Mapping[int, Camera]
) -> None:
    """Add the estimates in `cameras`, from `unify_cameras`, to the unedited keyframe files without a focal length."""
    for saved_frame in saved_frames:
        camera = cameras[saved_frame.frame]
        path = run.get_image_path(saved_frame)
        if camera.source != "estimate" or path.is_symlink():
            continue
        content = path.read_bytes()
        if format_crc32(content) != saved_frame.crc32:  # tagged already, or edited by the user
            continue
        try:
            tagged_content = tag_keyframe_file(content, KeyframeTags(camera))
        except InputError:  # the file is corrupt, which does not concern the other outputs
            continue
        if tagged_content != content:
            run.replace_image(saved_frame, tagged_content)


def _get_lens_key(camera: Camera) -> object:
    if camera.source in (*PROVISIONAL_SOURCES, "fov"):
        return camera.source == "fov", camera.width, camera.height
    return camera
