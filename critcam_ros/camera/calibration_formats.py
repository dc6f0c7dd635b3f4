"""Parse the calibration files of ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM, VINS and COLMAP."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from critcam_ros.camera.calibration import Calibration, is_fisheye
from critcam_ros.errors import InputError
from critcam_ros.text_files import parse_yaml, read_text

Entry = Mapping[str, Any]  # the part of a file that describes one camera, with keys in lower case
MAX_CAMERA_COUNT = 64
_MATRIX_KEYS = ("camera_matrix", "cameramatrix", "k", "mtx")
_DISTORTION_KEYS = ("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist_coeff", "distcoeffs")
_MODEL_KEYS = ("model_type", "type", "camera_model", "distortion_model")
_OST_KEYS = {"camera matrix": "k", "distortion": "d", "projection": "p", "width": "width", "height": "height"}
_COLMAP_PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
}


def read_calibration(path: str | Path, name: str | None = None, topic: str = "") -> Calibration:
    """Return the calibration of the camera `name`, else of the one that `topic` identifies, else of the first."""
    entries = _parse_entries(read_text(path))
    if not entries:
        raise InputError("no calibration found; expected a ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM, VINS or COLMAP file")
    available_names = ", ".join(entries)[:200]
    if name and name.lower() not in entries:
        raise InputError(f"has no camera {name!r}, only {available_names}")
    raw_topic = topic.removesuffix("/compressed")
    name = name or next((key for key, entry in entries.items() if entry.get("rostopic") == raw_topic), None)
    name = name or next((key for key in entries if key != "camera" and key in topic.lower().split("/")), None)
    if not name and len(entries) > 1:
        logging.getLogger(__name__).warning(
            "%s contains the cameras %s: using the first, as no camera name is given", path, available_names
        )
    return _parse_entry(entries[(name or next(iter(entries))).lower()])


def _parse_entries(text: str) -> dict[str, Entry]:
    """Detect the file format, and return the entries by camera name."""
    content = re.sub(r"(?m)^[ \t]*#.*", "", text).strip()
    if content.startswith("<"):
        return _find_entries(_parse_xml(content))
    if re.match(r"\[image\]", content, re.IGNORECASE):
        return _parse_ost(content)
    if re.match(r"\d+\s+[A-Z_]+\s", content):
        return {line.split()[0]: {"colmap": line.split()[1:]} for line in content.splitlines() if line.strip()}
    # OpenCV's YAML dialect has a nonstandard directive, and needs no space after a colon.
    text = re.sub(r"(?m)^([ \t]*[A-Za-z][\w.]*:)(?=\S)", r"\1 ", re.sub(r"(?m)^[ \t]*%YAML.*", "", text))
    # `ros2 topic echo` prints one document per message.
    return _find_entries(next(iter(parse_yaml(text)), None))


def _find_entries(tree: Any, default_name: str = "camera") -> dict[str, Entry]:
    """Return the entries at any depth of nested mappings, by camera name."""
    if not isinstance(tree, dict):
        return {}
    tree = {key.lower(): value for key, value in tree.items()}
    if any(key in tree for key in (*_MATRIX_KEYS, "intrinsics", "projection_parameters", "fx")):
        return {str(tree.get("camera_name") or default_name).lower(): tree}
    # In the stereo files of ORB-SLAM2 and early ORB-SLAM3, `Camera.*` describes only the rectified images.
    entries = {name: _select_prefixed(tree, f"{name}.") for name in ("left", "right") if f"{name}.k" in tree}
    for key, value in tree.items():
        if len(entries) > MAX_CAMERA_COUNT:
            raise InputError(f"exceeds the limit of {MAX_CAMERA_COUNT} cameras")
        if key.endswith(".fx"):  # ORB-SLAM: `Camera.*` is common to all cameras, and `Camera1.*` overrides it
            name = key.removesuffix(".fx")
            entries[name] = {**_select_prefixed(tree, "camera."), **_select_prefixed(tree, f"{name}.")}
        else:
            entries.update(
                {key if name in entries else name: entry for name, entry in _find_entries(value, key).items()}
            )
    return entries


def _select_prefixed(tree: Entry, prefix: str) -> Entry:
    return {key.removeprefix(prefix): value for key, value in tree.items() if key.startswith(prefix)}


def _parse_xml(text: str) -> Any:
    def convert_element(element: ElementTree.Element) -> Any:
        return {child.tag: convert_element(child) for child in element} or (element.text or "").strip()

    try:
        return convert_element(ElementTree.fromstring(text))
    except (ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"not valid XML: {error}") from None


def _parse_ost(text: str) -> dict[str, Entry]:
    """Parse camera_calibration's ost.txt: for each camera, an [image] section and one with the camera's name."""
    entries: dict[str, Entry] = {}
    for block in re.split(r"(?m)^[ \t]*\[image\]", text.lower())[1:]:
        _, *parts = re.split(r"(?m)^[ \t]*(\[.*\]|[a-z][a-z ]+[a-z])[ \t]*$", block)
        sections = dict(zip(parts[::2], parts[1::2], strict=True))
        if 2 * len(sections) != len(parts) or "distortion" not in sections:
            raise InputError("expected exactly one `camera matrix` and one `distortion` section for each camera")
        name = next((key[1:-1] for key in sections if key.startswith("[")), "camera")
        entries[name] = {_OST_KEYS[key]: value for key, value in sections.items() if key in _OST_KEYS}
    return entries


def _parse_entry(entry: Entry) -> Calibration:
    if "colmap" in entry:
        return _parse_entry(_convert_colmap_entry(*entry["colmap"]))
    # A set, not any(): every model name must be validated.
    fisheye_flags = {is_fisheye(str(entry[key])) for key in _MODEL_KEYS if entry.get(key)}
    fisheye = True in fisheye_flags or entry.get("fisheye_model") in ("1", True)
    if "projection_parameters" in entry:
        entry = _convert_vins_entry(entry, fisheye)
    if "fx" in entry or "intrinsics" in entry:
        fx, fy, cx, cy = _parse_numbers(entry, ("intrinsics",), 4) or _parse_scalars(entry, "fx fy cx cy")
        camera_matrix = [fx, 0, cx, 0, fy, cy, 0, 0, 1]
    else:
        camera_matrix = _parse_numbers(entry, _MATRIX_KEYS, 9)
    projection_matrix = _parse_numbers(entry, ("projection_matrix", "p"), 12)
    width, height = _parse_image_size(entry)
    distortion = _parse_distortion(entry, fisheye)
    return Calibration(width, height, camera_matrix, distortion, "fisheye" if fisheye else "", projection_matrix)


def _parse_distortion(entry: Entry, fisheye: bool) -> list[float]:
    if any(key in entry for key in ("k1", "k2", "p1", "p2")):
        if fisheye:
            return _parse_scalars(entry, "k1 k2 k3 k4")
        optional_names = "k3 k4 k5 k6" if "k4" in entry else "k3" if "k3" in entry else ""
        return _parse_scalars(entry, f"k1 k2 p1 p2 {optional_names}")
    keys = (*_DISTORTION_KEYS, "distortion", "dist", "d")
    distortion_model = str(entry.get("distortion_model")).lower()
    expects_distortion = any("dist" in key for key in entry) and distortion_model != "none"
    if expects_distortion and all(entry.get(key) is None for key in keys):
        raise InputError("distortion_coefficients is missing")
    coefficients = _parse_numbers(entry, keys)
    # A decimal comma in a list would otherwise be read as an additional coefficient.
    if distortion_model == "radtan" and "intrinsics" in entry and len(coefficients) != 4:
        raise InputError(f"radtan takes 4 coefficients, not {len(coefficients)}")
    return coefficients


def _parse_image_size(entry: Entry) -> tuple[int, int]:
    """Return the width and height, or (0, 0) if the entry has neither."""
    sides = _parse_numbers(entry, ("resolution", "image_size"), 2) or [
        *_parse_numbers(entry, ("image_width", "width", "cols"), 1),
        *_parse_numbers(entry, ("image_height", "height", "rows"), 1),
    ]
    # CameraInfo's sizes are uint32. Camera applies the actual limit.
    if len(sides) == 1 or not all(0 <= side < 2**32 and side.is_integer() for side in sides):
        raise InputError(f"the image size must be a width and a height in integer pixels, not {sides}")
    width, height = sides or (0, 0)
    return int(width), int(height)


def _convert_vins_entry(entry: Entry, fisheye: bool) -> Entry:
    """Return the entry with its nested parameters flattened, under OpenCV's names."""
    flattened = dict(entry)
    for key in ("projection_parameters", "distortion_parameters"):
        if isinstance(entry.get(key), dict):
            flattened.update(flattened.pop(key))
    if fisheye:
        values = _parse_scalars(flattened, "mu mv u0 v0 k2 k3 k4 k5")
        flattened.update(zip(("fx", "fy", "cx", "cy", "k1", "k2", "k3", "k4"), values, strict=True))
    return flattened


def _convert_colmap_entry(model: str = "", *tokens: str) -> Entry:
    """Return the entry for the fields that follow the camera id in a line of cameras.txt."""
    if model not in _COLMAP_PARAMETERS:
        raise InputError(f"the camera model {model!r} is not supported; expected {', '.join(_COLMAP_PARAMETERS)}")
    names = ["width", "height", *_COLMAP_PARAMETERS[model].split()]
    values = dict(zip(names, _parse_numbers({model: list(tokens)}, (model,), len(names)), strict=True))
    fisheye = "FISHEYE" in model
    return {
        "type": "fisheye" if fisheye else "",
        **dict.fromkeys(("fx", "fy"), values.get("f")),
        **dict.fromkeys(("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2"), 0),
        **values,
        # COLMAP's origin is the corner of the first pixel, not its centre.
        "cx": values["cx"] - 0.5,
        "cy": values["cy"] - 0.5,
    }


def _parse_scalars(entry: Entry, names: str) -> list[float]:
    """Return the values of the space-separated `names`, all of which are required."""
    for name in names.split():
        if entry.get(name) is None:
            raise InputError(f"{name} is missing")
    return [_parse_numbers(entry, (name,), 1)[0] for name in names.split()]


def _parse_numbers(entry: Entry, keys: tuple[str, ...], expected_count: int | None = None) -> list[float]:
    """Return the numbers of the first of `keys` that is present: a scalar, nested lists, or rows, cols and data."""
    key = next((key for key in keys if entry.get(key) is not None), None)
    if key is None:
        return []
    value = entry[key]
    if isinstance(value, dict):
        value = {name.lower(): item for name, item in value.items()}
        if "data" not in value:
            raise InputError(f"{key} has no data")
        if expected_count is None and "rows" in value and "cols" in value:
            row_count, column_count = _parse_scalars(value, "rows cols")
            expected_count = int(row_count * column_count) if abs(row_count * column_count) < 100 else None
        value = value["data"]
    numbers = []
    for token in _split_tokens(value):
        try:
            numbers.append(float(token))
        except ValueError:
            raise InputError(f"{key} contains {token[:40]!r}, which is not a number such as 0.25") from None
    if expected_count is not None and len(numbers) != expected_count:
        raise InputError(f"{key} must contain {expected_count} number{'s' * (expected_count != 1)}, not {len(numbers)}")
    return numbers


def _split_tokens(value: Any) -> list[str]:
    if isinstance(value, list):
        return [token for item in value for token in _split_tokens(item)]
    return str(value).split()
