"""What OpenCV lacks for YUV images: the conversion of NV24, and a check of the byte order of packed 4:2:2."""

from __future__ import annotations

import cv2
import numpy as np

SAMPLE_ROW_COUNT = 8
MIN_DETAIL_RATIO = 1.5  # luma has several times the detail of chroma
MAX_ALTERNATION_RATIO = 1.2  # the difference of adjacent luma samples / that of samples two apart
# ITU-R BT.601 with limited range, as in OpenCV's other YUV conversions.
_YUV_TO_BGR = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_YUV_TO_BGR_AFFINE = np.c_[_YUV_TO_BGR, -_YUV_TO_BGR @ (16, 128, 128)]


def convert_nv24_to_bgr(samples: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    """Return (height, width, 3) uint8 BGR from (height, width, 1) luma and (height, width, 2) U and V."""
    return cv2.transform(np.concatenate([samples, chroma], axis=2), _YUV_TO_BGR_AFFINE)


def are_luma_and_chroma_swapped(luma: np.ndarray, chroma: np.ndarray) -> bool:
    """Return whether the (height, width) uint8 `chroma` of a packed 4:2:2 image clearly holds its luma.

    ROS's `yuv422` means UYVY, but many drivers publish YUYV under that name.
    """
    if luma.shape[1] < 4:
        return False
    stride = max(len(luma) // SAMPLE_ROW_COUNT, 1)
    luma, chroma = (np.ascontiguousarray(plane[stride // 2 :: stride]) for plane in (luma, chroma))

    def measure_detail(plane: np.ndarray, lag: int) -> float:
        return cv2.norm(plane[:, lag:], plane[:, :-lag], cv2.NORM_L1)

    def measure_saturation(plane: np.ndarray) -> float:
        return cv2.norm(plane, np.full_like(plane, 128), cv2.NORM_L1)

    chroma_detail = measure_detail(chroma, 2)
    return (
        chroma_detail > MIN_DETAIL_RATIO * measure_detail(luma, 2)
        and measure_detail(chroma, 1) < MAX_ALTERNATION_RATIO * chroma_detail  # true chroma alternates U and V
        and measure_saturation(chroma) > measure_saturation(luma)  # excludes the chroma noise of a dark frame
    )
