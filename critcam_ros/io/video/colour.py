"""Decoded frames to BT.709 pixels in standard dynamic range. The integer codes are those of ITU-T H.273.

libswscale converts ordinary video. It rejects most other matrices, and its tone mapping is missing from the last PyAV
for Python 3.10, so those steps are done here.
"""

from __future__ import annotations

import re
from functools import cache
from threading import Lock
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from critcam_ros.errors import InputError

REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
_TONE_CURVE_KNEE = 0.7  # as a fraction of the reference white; darker pixels are unchanged
_MAX_CODE = 65_535
_LIMITED_RANGE_OFFSETS = np.array([16, 128, 128], np.float32) * 256
_LIMITED_RANGE_SPANS = np.array([219, 224, 224], np.float32) * 256
_PLANAR_YUV_FORMAT = re.compile(r"nv12|yuv(?P<jpeg>j)?4\d\dp(?:(?P<bit_depth>1\d)le)?")

_UNSPECIFIED = 2
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18

_BT709_PRIMARIES = 1
_BT2020_PRIMARIES = 9
_P3_CHROMATICITIES = (0.68, 0.32), (0.265, 0.69), (0.15, 0.06)
_CHROMATICITIES = {
    _BT709_PRIMARIES: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    _BT2020_PRIMARIES: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    11: _P3_CHROMATICITIES,
    12: _P3_CHROMATICITIES,
}
_D65_WHITE_XYZ = 0.95046, 1.0, 1.08906

_BT2020_MATRIX = 9
_BT2020_CONSTANT_LUMINANCE_MATRIX = 10
_DERIVED_MATRIX = 12
_DERIVED_CONSTANT_LUMINANCE_MATRIX = 13
_ICTCP_MATRIX = 14
_DOLBY_IPT_MATRIX = 15
_YCGCO_R_TO_RGB = np.array([[1, -0.5, 0.5], [1, 0.5, 0], [1, -0.5, -0.5]])
_YUV_TO_RGB = {
    8: np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], float),  # YCgCo
    11: np.array([[0.991902, 0, 2], [1, 0, 0], [1 / 0.986566, 2 / 0.986566, 0]]),  # SMPTE ST 2085
    16: 4 * _YCGCO_R_TO_RGB,  # YCgCo-Re, stored with two more bits than its RGB
    17: 2 * _YCGCO_R_TO_RGB,  # YCgCo-Ro, with one more
}
_SWSCALE_MATRICES = (0, 1, _UNSPECIFIED, 4, 5, 6, 7, _BT2020_MATRIX)
_CUSTOM_MATRICES = (
    *_YUV_TO_RGB,
    _BT2020_CONSTANT_LUMINANCE_MATRIX,
    _DERIVED_MATRIX,
    _DERIVED_CONSTANT_LUMINANCE_MATRIX,
    _ICTCP_MATRIX,
)
# ITU-R BT.2100
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_PQ_LMS_TO_ICTCP = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_HLG_LMS_TO_ICTCP = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096


def check_colour_matrix(video_frame: Any) -> None:
    """Raise InputError if the frame's colours cannot be reconstructed."""
    if video_frame.colorspace == _DOLBY_IPT_MATRIX:
        raise InputError("its colour matrix is IPT-C2 (Dolby Vision profile 5); expected SDR, HDR10 or HLG video")


def has_ordinary_colours(video_frame: Any) -> bool:
    """Return whether libswscale alone converts the frame, which is several times as fast."""
    return video_frame.format.name.startswith("gray") or not (
        video_frame.colorspace in _CUSTOM_MATRICES
        or video_frame.color_trc in (_PQ_TRANSFER, _HLG_TRANSFER)
        or _get_primaries(video_frame) != _BT709_PRIMARIES
    )


def extract_luma(video_frame: Any, reduction: int) -> np.ndarray | None:
    """Return the (height, width) uint8 luma in full range, `reduction` times smaller; None unless it is a plane."""
    if not (match := _PLANAR_YUV_FORMAT.fullmatch(video_frame.format.name)):
        return None
    extra_bit_count = int(match["bit_depth"] or 8) - 8
    plane = video_frame.planes[0]
    sample_type = np.dtype("<u2" if extra_bit_count else "u1")
    luma = np.ndarray((plane.height, plane.width), sample_type, plane, 0, (plane.line_size, sample_type.itemsize))
    reduced = cv2.resize(luma, (plane.width // reduction, plane.height // reduction)) if reduction > 1 else luma
    is_full_range = match["jpeg"] or video_frame.color_range == ColorRange.JPEG
    gain = 1 if is_full_range else 255 / 219
    offset = 0 if is_full_range else -16 * gain
    return cv2.addWeighted(reduced, gain / 2**extra_bit_count, reduced, 0, offset, dtype=cv2.CV_8U)


class ColourConverter:
    """One libswscale context for all frames of a video, because creating one costs more than a conversion."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._lock = Lock()

    def convert_to_array(self, video_frame: Any, reduction: int = 1) -> np.ndarray:
        """Return (height, width) uint8 or uint16 grey or (height, width, 3) uint8 BGR, `reduction` times smaller."""
        source_format = video_frame.format.name
        if source_format.startswith("gray"):
            return self._reformat(video_frame, "gray" if source_format == "gray" else "gray16le", reduction)
        if has_ordinary_colours(video_frame):
            return self._reformat(video_frame, "bgr24", reduction)
        matrix = video_frame.colorspace
        transfer = video_frame.color_trc
        primaries = _get_primaries(video_frame)
        if matrix == _UNSPECIFIED and primaries == _BT2020_PRIMARIES:
            matrix = _BT2020_MATRIX
        # libswscale's 16-bit RGB is 0.4% too dark, which the HDR transfer functions amplify.
        if matrix in (_BT2020_MATRIX, *_CUSTOM_MATRICES) and not video_frame.format.is_rgb:
            samples = self._reformat(
                video_frame,
                "yuv444p16le",
                reduction,
                dst_color_range=ColorRange.MPEG,
                interpolation=Interpolation.LANCZOS,
            )
            yuv = (samples - _LIMITED_RANGE_OFFSETS) / _LIMITED_RANGE_SPANS
            codes = _quantize(_invert_matrix(yuv, matrix, transfer, primaries))
        else:
            codes = self._reformat(video_frame, "rgb48le", reduction)
        to_bt709 = np.linalg.solve(_compute_rgb_to_xyz(_BT709_PRIMARIES), _compute_rgb_to_xyz(primaries))
        if matrix == _ICTCP_MATRIX:
            to_bt709 = to_bt709 @ np.linalg.inv(_RGB_TO_LMS)
        linear_bgr = cv2.transform(_make_eotf_table(transfer)[codes], to_bt709[::-1].copy())
        if transfer in (_PQ_TRANSFER, _HLG_TRANSFER):
            linear_bgr = _compress_highlights(linear_bgr)
        return cv2.convertScaleAbs(cv2.pow(np.clip(linear_bgr, 1e-9, 1), 1 / _DISPLAY_GAMMA), alpha=255)

    def _reformat(self, video_frame: Any, pixel_format: str, reduction: int, **options: Any) -> np.ndarray:
        width = video_frame.width // reduction
        height = video_frame.height // reduction
        if video_frame.colorspace not in _SWSCALE_MATRICES:  # libswscale rejects these even where it applies no matrix
            options |= {"src_colorspace": "ITU601", "dst_colorspace": "ITU601"}
        with self._lock:
            return self._reformatter.reformat(video_frame, width, height, pixel_format, **options).to_ndarray()


def _get_primaries(video_frame: Any) -> int:
    """Return a key of _CHROMATICITIES. The primaries of standard definition are shown as those of BT.709."""
    if video_frame.color_primaries in _CHROMATICITIES:
        return video_frame.color_primaries
    is_bt2100 = video_frame.color_trc in (_PQ_TRANSFER, _HLG_TRANSFER) or video_frame.colorspace == _ICTCP_MATRIX
    return _BT2020_PRIMARIES if is_bt2100 else _BT709_PRIMARIES


@cache
def _compute_rgb_to_xyz(primaries: int) -> np.ndarray:
    x, y = np.transpose(_CHROMATICITIES[primaries])
    directions = np.array([x, y, 1 - x - y])
    return directions * np.linalg.solve(directions, _D65_WHITE_XYZ)


def _invert_matrix(yuv: np.ndarray, matrix: int, transfer: int, primaries: int) -> np.ndarray:
    """Return (height, width, 3) non-linear RGB, or LMS for ICtCp, from luma in [0, 1] and chroma in [-0.5, 0.5]."""
    if matrix in _YUV_TO_RGB:
        return cv2.transform(yuv, _YUV_TO_RGB[matrix])
    if matrix == _ICTCP_MATRIX:
        return cv2.transform(yuv, np.linalg.inv(_HLG_LMS_TO_ICTCP if transfer == _HLG_TRANSFER else _PQ_LMS_TO_ICTCP))
    is_derived = matrix in (_DERIVED_MATRIX, _DERIVED_CONSTANT_LUMINANCE_MATRIX)
    weights = _compute_rgb_to_xyz(primaries if is_derived else _BT2020_PRIMARIES)[1]
    if matrix in (_BT2020_MATRIX, _DERIVED_MATRIX):
        red_difference, _, blue_difference = (np.eye(3) - weights) / (2 - 2 * weights[:, None])
        return cv2.transform(yuv, np.linalg.inv([weights, blue_difference, red_difference]))
    return _invert_constant_luminance(yuv, *weights)


def _invert_constant_luminance(
    yuv: np.ndarray, red_weight: float, green_weight: float, blue_weight: float
) -> np.ndarray:
    """Return (height, width, 3) non-linear RGB. Luma encodes the weighted sum of linear RGB (ITU-R BT.2020)."""
    luma, blue_chroma, red_chroma = cv2.split(yuv)
    red, blue = (
        luma + 2 * chroma * np.where(chroma < 0, _apply_oetf(1 - weight), 1 - _apply_oetf(weight))
        for chroma, weight in ((red_chroma, red_weight), (blue_chroma, blue_weight))
    )
    weighted_green = _invert_oetf(luma) - red_weight * _invert_oetf(red) - blue_weight * _invert_oetf(blue)
    return np.dstack([red, _apply_oetf(weighted_green / green_weight), blue])


def _apply_oetf(light: Any) -> np.ndarray:
    """Return the BT.709 and BT.2020 signal of linear scene light."""
    return np.where(light < 0.018, 4.5 * light, 1.099 * np.abs(light) ** 0.45 - 0.099)


def _invert_oetf(signal: np.ndarray) -> np.ndarray:
    return np.where(signal < 0.081, signal / 4.5, np.abs((signal + 0.099) / 1.099) ** (1 / 0.45))


def _quantize(signal: np.ndarray) -> np.ndarray:
    return (np.clip(signal, 0, 1) * _MAX_CODE + 0.5).astype(np.uint16)


@cache
def _make_eotf_table(transfer: int) -> np.ndarray:
    """Return the float32 display light of each 16-bit code, where 1 is the reference white (ITU-R BT.2100)."""
    signal = np.linspace(0, 1, _MAX_CODE + 1)
    if transfer == _PQ_TRANSFER:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    elif transfer == _HLG_TRANSFER:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = _HLG_PEAK_NITS * scene**_HLG_SYSTEM_GAMMA  # on each component, as in zimg, instead of on luminance
    else:
        nits = REFERENCE_WHITE_NITS * signal**_DISPLAY_GAMMA
    return (nits / REFERENCE_WHITE_NITS).astype(np.float32)


def _compress_highlights(linear: np.ndarray) -> np.ndarray:
    """Return (height, width, 3) light below 1, by Reinhard's curve above the knee.

    One gain for a pixel's three components keeps its hue. One curve for all frames keeps the exposure constant.
    """
    blue, green, red = cv2.split(linear)
    peak = np.maximum(cv2.max(cv2.max(blue, green), red), _TONE_CURVE_KNEE)
    headroom = 1 - _TONE_CURVE_KNEE
    gain = (1 - headroom**2 / (peak - _TONE_CURVE_KNEE + headroom)) / peak
    return linear * cv2.merge([gain] * 3)
