"""Read the median scene depth of each frame from a file or from a topic of depth images."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.number_tables import convert_to_seconds, read_number_table
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.stamps import get_stamp_ns

# The element type and the metres per unit of each encoding (REP 118).
_DEPTH_ENCODINGS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}
_COMPRESSED_DEPTH_HEADER_BYTES = 12


def read_depth_file(path: str | Path, times: np.ndarray) -> np.ndarray:
    """Return the (n,) depths at the (n,) `times` in seconds, from lines of `time depth` or one depth per frame."""
    _, rows = read_number_table(path)
    if rows.shape == (len(times), 1):
        return interpolate_depths(times, rows[:, 0], times, path)
    if rows.shape[1] != 2:
        raise InputError(
            f"{path} has {len(rows)} rows of {rows.shape[1]} columns; "
            f"expected lines of `time depth`, or one depth for each of the {len(times)} frames"
        )
    return interpolate_depths(convert_to_seconds(rows[:, 0]), rows[:, 1], times, path)


def read_depth_topic(bag: Bag, topic: str, times: np.ndarray) -> np.ndarray:
    """Return the (n,) medians of the depth images in metres, at the (n,) `times` in seconds."""
    image_topics = sorted(name for name, info in bag.topics.items() if info.message_type.endswith("Image"))
    if topic not in image_topics:
        raise InputError(f"{topic} is neither a file nor an image topic; the bag has: {', '.join(image_topics)}")
    rows = [
        (get_stamp_ns(message) / 1e9, _compute_median_depth(message, topic))
        for _, _, message in bag.read_messages([topic])
    ]
    sample_times, depths = np.reshape(rows, (-1, 2)).T
    return interpolate_depths(sample_times, depths, times, topic)


def interpolate_depths(
    sample_times: np.ndarray, depths: np.ndarray, times: np.ndarray, source_name: str | Path
) -> np.ndarray:
    """Return the (n,) depths at the (n,) `times`, from (m,) samples. Times are in seconds.

    Samples that are not finite and positive are skipped. `source_name` appears in errors.
    """
    is_valid = np.isfinite(sample_times) & np.isfinite(depths) & (depths > 0)
    if not is_valid.any():
        raise InputError(f"{source_name} has no positive depth")
    order = np.argsort(sample_times[is_valid], kind="stable")
    sample_times = sample_times[is_valid][order]
    depths = depths[is_valid][order]
    if len(sample_times) > 1 and (sample_times[0] > times.max() or sample_times[-1] < times.min()):
        raise InputError(
            f"{source_name} spans {sample_times[0]:.3f} to {sample_times[-1]:.3f} s, "
            f"but the frames span {times.min():.3f} to {times.max():.3f} s"
        )
    return np.interp(times, sample_times, depths)


def _compute_median_depth(message: Any, topic: str) -> float:
    """Return the median of an Image or CompressedImage in metres; NaN if it is corrupt or has no valid pixel."""
    encoding = getattr(message, "encoding", None) or getattr(message, "format", "")
    if encoding in _DEPTH_ENCODINGS and hasattr(message, "step"):
        type_code, metres_per_unit = _DEPTH_ENCODINGS[encoding]
        dtype = np.dtype(type_code).newbyteorder(">" if message.is_bigendian else "<")
        shape = (message.height, message.width)
        try:
            image = np.ndarray(shape, dtype, bytes(message.data), strides=(message.step, dtype.itemsize))
        except (TypeError, ValueError):
            return math.nan
    elif encoding.startswith("16UC1") and "compressedDepth" in encoding and "rvl" not in encoding:
        _, metres_per_unit = _DEPTH_ENCODINGS["16UC1"]
        png = bytes(message.data)[_COMPRESSED_DEPTH_HEADER_BYTES:]
        image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED) if png else None
        if image is None:
            return math.nan
    else:
        raise InputError(f"{topic} has the encoding {encoding!r}; expected 16UC1 (raw or compressedDepth PNG) or 32FC1")
    samples = image[::4, ::4]
    valid_samples = samples[np.isfinite(samples) & (samples > 0)]
    return float(np.median(valid_samples)) * metres_per_unit if valid_samples.size else math.nan
