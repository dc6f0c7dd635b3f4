"""The rows of a run directory's tables, and their conversion from and to text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args, get_type_hints

from critcam_ros.camera.model import Camera
from critcam_ros.gate.decision import DECISION_COLUMNS, Decision
from critcam_ros.io.gps import GpsFix
from critcam_ros.sensors.status import FramePose
from critcam_ros.stamps import format_stamp

_INTRINSICS_COLUMNS = ("fx", "fy", "cx", "cy")
_GPS_COLUMNS = ("latitude", "longitude", "altitude")
_CAMERA_COLUMNS = ("calibration", "width", "height", *_INTRINSICS_COLUMNS, "fisheye", "distortion")
_POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
INDEX_COLUMNS = (
    *("frame", "stamp", "file", "source", *_GPS_COLUMNS),
    *_CAMERA_COLUMNS,
    *("ellipsoidal", "crc32"),
    *(*_POSE_COLUMNS, "pose_frame", "optical"),
)
COMPANION_COLUMNS = ("frame", "stamp", "file", "topic", "depth", *_CAMERA_COLUMNS)
_REQUIRED_DECISION_COLUMNS = ("frame", "segment", "verdict", "action", "reason")
# The T of each field of Decision, which is annotated `T` or `T | None`.
_DECISION_COLUMN_TYPES = {name: (*get_args(hint), hint)[0] for name, hint in get_type_hints(Decision).items()}
_make_cached_camera = lru_cache(maxsize=8)(Camera)  # thousands of rows then share one object


@dataclass(frozen=True)
class SavedFrame:
    """A row of keyframes.csv. `camera` is scaled to the upright image; `source` names the input file."""

    frame: int
    stamp_ns: int
    file: str
    camera: Camera | None = None
    fix: GpsFix | None = None
    source: str = ""
    crc32: str = ""  # of the file as it was recorded; empty in a run of release 0.1
    pose: FramePose | None = None

    def to_row(self) -> dict[str, Any]:
        """Return the known values, keyed by INDEX_COLUMNS."""
        row: dict[str, Any] = {"frame": self.frame, "stamp": format_stamp(self.stamp_ns), "file": self.file}
        row["source"] = escape_formula(self.source)
        row["crc32"] = self.crc32
        if self.fix:
            row |= {name: getattr(self.fix, name) for name in _GPS_COLUMNS}
            row["ellipsoidal"] = int(self.fix.is_ellipsoidal)
        if pose := self.pose:
            row |= zip(_POSE_COLUMNS, (*pose.position, *pose.orientation), strict=True)
            row |= {"pose_frame": escape_formula(pose.frame_id), "optical": int(pose.is_optical_frame)}
        return row | _format_camera(self.camera)

    @classmethod
    def from_row(cls, row: Mapping[str, str]) -> SavedFrame:
        """Return the frame in a row of text that is keyed by INDEX_COLUMNS."""
        fix = None
        if row["latitude"]:
            altitude = float(row["altitude"]) if row["altitude"] else None
            fix = GpsFix(float(row["latitude"]), float(row["longitude"]), altitude, row.get("ellipsoidal") == "1")
        stamp_ns = _parse_stamp_ns(row["stamp"])
        source = row["source"].removeprefix("'")
        crc32 = row.get("crc32", "")
        return cls(int(row["frame"]), stamp_ns, row["file"], _parse_camera(row), fix, source, crc32, _parse_pose(row))


@dataclass(frozen=True)
class SavedCompanion:
    """A row of companions.csv. `frame` is the keyframe's, `stamp_ns` its own; `file` is relative to the run."""

    frame: int
    stamp_ns: int
    file: str
    topic: str
    is_depth: bool
    camera: Camera | None = None

    def to_row(self) -> dict[str, Any]:
        """Return the known values, keyed by COMPANION_COLUMNS."""
        row: dict[str, Any] = {"frame": self.frame, "stamp": format_stamp(self.stamp_ns), "file": self.file}
        return row | {"topic": escape_formula(self.topic), "depth": int(self.is_depth)} | _format_camera(self.camera)

    @classmethod
    def from_row(cls, row: Mapping[str, str]) -> SavedCompanion:
        """Return the companion in a row of text that is keyed by COMPANION_COLUMNS."""
        stamp_ns = _parse_stamp_ns(row["stamp"])
        topic = row["topic"].removeprefix("'")
        return cls(int(row["frame"]), stamp_ns, row["file"], topic, row["depth"] == "1", _parse_camera(row))


def _format_camera(camera: Camera | None) -> dict[str, Any]:
    if camera is None:
        return {}
    row = {name: getattr(camera, name) for name in ("width", "height", *_INTRINSICS_COLUMNS)}
    distortion = " ".join(map(str, camera.distortion))
    return row | {"calibration": camera.source, "fisheye": int(camera.fisheye), "distortion": distortion}


def _parse_camera(row: Mapping[str, str]) -> Camera | None:
    if not row["calibration"]:
        return None
    size = int(row["width"]), int(row["height"])
    fx, fy, cx, cy = (float(row[name]) for name in _INTRINSICS_COLUMNS)
    distortion = tuple(map(float, row["distortion"].split()))
    return _make_cached_camera(*size, fx, fy, cx, cy, distortion, row["fisheye"] == "1", row["calibration"])


def _parse_pose(row: Mapping[str, str]) -> FramePose | None:
    if not row.get("x"):
        return None
    x, y, z, qx, qy, qz, qw = (float(row[name]) for name in _POSE_COLUMNS)
    orientation = (qx, qy, qz, qw)
    is_optical = row["optical"] == "1"
    frame_id = row["pose_frame"].removeprefix("'")
    return FramePose((x, y, z), orientation, frame_id, is_optical, orientation if is_optical else None)


def parse_decision(row: Mapping[str, str]) -> Decision:
    """Return the decision in a row. An optional column that an earlier release did not write keeps its default."""
    values: dict[str, Any] = {"stamp_ns": _parse_stamp_ns(row["stamp"]), "solved": row["solved"] == "1"}
    values |= {name: _DECISION_COLUMN_TYPES[name](row[name]) for name in _REQUIRED_DECISION_COLUMNS}
    for name in DECISION_COLUMNS:
        if name != "stamp" and name not in values and (text := row.get(name)):
            values[name] = _DECISION_COLUMN_TYPES[name](text)
    return Decision(**values)


def _parse_stamp_ns(text: str) -> int:
    if text[-10:-9] != ".":
        raise ValueError(f"stamp is {text!r}; expected nine decimals")
    return int(text.replace(".", ""))


def replace_unprintable(text: str) -> str:
    """Return one line, with a space for each unprintable character."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_formula(text: str) -> str:
    """Return one line that a spreadsheet does not evaluate as a formula."""
    line = replace_unprintable(text)
    return "'" + line if line.lstrip().startswith(("=", "+", "-", "@", "'")) else line
