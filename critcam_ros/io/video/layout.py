"""Which pixels of a video file are read, and how a player arranges them: track, stereo view, aspect and orientation."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from av.stream import Disposition

from critcam_ros.errors import InputError
from critcam_ros.io.frames import WarningHandler
from critcam_ros.io.image_headers import check_size

MAX_PIXEL_ASPECT_RATIO = 4.0
_STILL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
_MIN_FRAME_COUNT_RATIO = 0.1  # of a video track to the longest; a shorter track holds stills
# By AVSphericalProjection. The others are the images of one lens.
_SPHERICAL_PROJECTIONS = {0: "equirectangular", 1: "cubemap", 2: "tiled equirectangular", 3: "half equirectangular"}
# By AVStereo3DType.
_STEREO_GRIDS = {1: (2, 1), 2: (1, 2)}  # (columns, rows)
_INTERLEAVED_STEREO_PACKINGS = {3: "frame sequence", 4: "checkerboard", 5: "quincunx", 6: "lines", 7: "columns"}
_STEREO_INVERT_FLAG = 1
# No tag says whether the two views were squeezed into the size of one. They were if their shape is outside this range.
_MIN_VIEW_ASPECT_RATIO = 1.0
_MAX_VIEW_ASPECT_RATIO = 2.5
# By (is transposed, flips the displayed x, flips the displayed y).
_EXIF_ORIENTATIONS = {
    (False, False, False): 1,
    (False, True, False): 2,
    (False, True, True): 3,
    (False, False, True): 4,
    (True, False, False): 5,
    (True, True, False): 6,
    (True, True, True): 7,
    (True, False, True): 8,
}


@dataclass(frozen=True)
class FrameLayout:
    """The steps from a stored frame to the displayed image: crop one view, make the pixels square, then orient."""

    view_grid: tuple[int, int] = (1, 1)  # the (columns, rows) of stereo views in a frame
    is_view_last: bool = False  # whether the left view is the right or the bottom one
    pixel_aspect_ratio: float = 1.0  # the width of a stored pixel over its height
    orientation: int = 1  # as in EXIF

    def get_view_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the stored (width, height) of one view in a frame of this size."""
        return max(width // self.view_grid[0], 1), max(height // self.view_grid[1], 1)

    def get_square_pixel_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) of one view with square pixels, before orientation. No side shrinks."""
        width, height = self.get_view_size(width, height)
        return round(width * max(self.pixel_aspect_ratio, 1)), round(height / min(self.pixel_aspect_ratio, 1))


def select_track(container: Any, warn: WarningHandler) -> Any:
    """Return the video stream with the largest frames. Raise InputError if there is none, or several."""
    tracks = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & _STILL_DISPOSITIONS
    ]
    # FFmpeg's tty demuxer would render a text file as video.
    if not tracks or container.format.name == "tty":
        raise InputError("it contains no video stream that can be decoded")
    min_frame_count = _MIN_FRAME_COUNT_RATIO * max(track.frames for track in tracks)
    tracks = [track for track in tracks if not 0 < track.frames < min_frame_count]
    selected, *others = sorted(tracks, key=_count_pixels, reverse=True)
    others = [track for track in others if _count_pixels(track)]  # packet loss can announce a stream without frames
    descriptions = ", ".join(map(_describe_track, others))
    if others and _count_pixels(others[0]) == _count_pixels(selected):
        raise InputError(
            f"it has several video tracks, as from a stereo or 360-degree camera: {_describe_track(selected)}, "
            f"{descriptions}; expected one. Extract it with: ffmpeg -i INPUT -map 0:{selected.index} -c copy OUTPUT"
        )
    if others:
        warn(f"video {_describe_track(selected)} is read; smaller and not read: {descriptions}")
    return selected


def read_layout(stream: Any, first_frame: Any, warn: WarningHandler) -> FrameLayout:
    """Return the layout that the container and the bitstream declare, or raise InputError if it is not supported."""
    side_data = first_frame.side_data
    spherical = side_data.get("SPHERICAL")
    if spherical is not None and (projection := _SPHERICAL_PROJECTIONS.get(struct.unpack_from("i", spherical)[0])):
        raise InputError(
            f"it is spherical (360-degree) video in the {projection} projection; expected the view of one lens. "
            "Export a flat view with the camera's software or FFmpeg's v360 filter"
        )
    if stream.container.name.lower().endswith(".insv") and first_frame.width == 2 * first_frame.height:
        raise InputError("it is Insta360 dual-fisheye (360-degree) video; expected the view of one lens")
    pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    if not 1 / MAX_PIXEL_ASPECT_RATIO <= pixel_aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
        raise InputError(
            f"its pixel aspect ratio is {pixel_aspect_ratio:g}; "
            f"expected {1 / MAX_PIXEL_ASPECT_RATIO:g} to {MAX_PIXEL_ASPECT_RATIO:g}"
        )
    (columns, rows), is_view_last = _parse_stereo_packing(side_data.get("STEREO3D"))
    view_aspect_ratio = first_frame.width / first_frame.height * pixel_aspect_ratio * rows / columns
    if not _MIN_VIEW_ASPECT_RATIO <= view_aspect_ratio <= _MAX_VIEW_ASPECT_RATIO:
        pixel_aspect_ratio *= columns if view_aspect_ratio < _MIN_VIEW_ASPECT_RATIO else 1 / rows
    orientation = _parse_display_matrix(side_data.get("DISPLAYMATRIX"))
    layout = FrameLayout((columns, rows), is_view_last, pixel_aspect_ratio, orientation)
    width, height = check_size(*layout.get_square_pixel_size(first_frame.width, first_frame.height))
    if columns * rows > 1:
        warn(f"each frame holds a stereo pair; the left view is read, at {width}x{height}")
    return layout


def _parse_stereo_packing(stereo: Any) -> tuple[tuple[int, int], bool]:
    """Return the (columns, rows) of views and whether the left view is the last, from an AVStereo3D or None."""
    packing, flags = (0, 0) if stereo is None else struct.unpack_from("2i", stereo)
    if name := _INTERLEAVED_STEREO_PACKINGS.get(packing):
        raise InputError(
            f"it is stereo video with interleaved views ({name}); expected one view, side by side or top and bottom. "
            "Extract a view with FFmpeg's stereo3d filter"
        )
    return _STEREO_GRIDS.get(packing, (1, 1)), bool(flags & _STEREO_INVERT_FLAG)


def _parse_display_matrix(matrix: Any) -> int:
    """Return the EXIF orientation nearest to a display matrix, which maps (x, y) to (a x + c y, b x + d y)."""
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    if abs(b) + abs(c) > abs(a) + abs(d):
        return _EXIF_ORIENTATIONS[True, c < 0, b < 0]
    return _EXIF_ORIENTATIONS[False, a < 0, d < 0]


def _count_pixels(track: Any) -> int:
    return track.codec_context.width * track.codec_context.height


def _describe_track(track: Any) -> str:
    return f"track {track.index} ({track.codec_context.width}x{track.codec_context.height})"
