"""Randomly corrupted messages, as from a faulty driver."""

import numpy as np

from critcam_ros.ros.messages import make_camera_info

from support.node_harness import LOSSLESS_ENCODINGS, encode_image

SIZES = (0, 1, 2, 7, 31, 33, 239, 240, 320, 641, 65_535, 2**31, 2**32 - 1)
ENCODINGS = ("", "h264", "32FC1", "16UC1", "8SC3", "MONO8", "mono16", "bgr8", "nv12", "yuv422", "bayer_bggr8", "%s\n{}")
COEFFICIENTS = (0.0, -1.0, 1e-300, 1e-3, 0.9, 30.0, 1e4, -1e4, 1e300, np.nan, np.inf)
DISTORTION_MODELS = ("", "plumb_bob", "rational_polynomial", "equidistant", "double_sphere", "ünknown\n")


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def make_malformed_image(rng, grey, message_header):
    message = encode_image(grey, choose_option(rng, ("mono8", *LOSSLESS_ENCODINGS[:-1])))
    message.header = message_header
    for _ in range(rng.integers(1, 4)):
        field = choose_option(rng, ("width", "height", "step", "encoding", "is_bigendian", "data"))
        if field == "data":
            del message.data[rng.integers(len(message.data) + 1) :]
        else:
            options = {"encoding": ENCODINGS, "is_bigendian": (1, 2, 255)}.get(field, SIZES)
            setattr(message, field, choose_option(rng, options))
    return message


def make_malformed_compressed_image(rng, grey, message_header):
    message = encode_image(grey, choose_option(rng, ("jpeg", "png")))
    message.header = message_header
    formats = (message.format, "", "jpg", "vp9", "16UC1; compressedDepth png", "bayer_rggb8; png")
    message.format = choose_option(rng, formats)
    max_offset = choose_option(rng, (30, 200, 700, len(message.data)))
    for offset in rng.integers(max_offset, size=rng.integers(6)):
        message.data[offset] = rng.integers(256)
    if rng.random() < 0.4:
        del message.data[rng.integers(max_offset) :]
    return message


def make_malformed_camera_info(rng, camera, message_header):
    info = make_camera_info(camera, message_header)
    for _ in range(rng.integers(1, 4)):
        field = choose_option(rng, ("width", "height", "binning_x", "binning_y", "roi", "k", "k", "p", "d", "model"))
        if field == "roi":
            roi_field = choose_option(rng, ("x_offset", "y_offset", "width", "height"))
            setattr(info.roi, roi_field, choose_option(rng, SIZES))
        elif field in ("k", "p"):
            getattr(info, field)[rng.integers(9)] = choose_option(rng, COEFFICIENTS)
        elif field == "d":
            del info.d[:]
            info.d.extend(choose_option(rng, COEFFICIENTS) for _ in range(choose_option(rng, (0, 1, 4, 5, 5, 8, 14))))
        elif field == "model":
            info.distortion_model = choose_option(rng, DISTORTION_MODELS)
        else:
            setattr(info, field, choose_option(rng, SIZES))
    return info
