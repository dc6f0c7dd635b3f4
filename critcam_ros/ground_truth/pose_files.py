"""Read ground-truth poses in the TUM, KITTI and EuRoC formats, and the pose of the camera in the body frame."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from critcam_ros.config.mounting import parse_mounting
from critcam_ros.errors import InputError
from critcam_ros.ground_truth.number_tables import convert_to_seconds, read_number_table
from critcam_ros.ground_truth.pose_interpolation import PoseSeries, make_pose_matrices
from critcam_ros.text_files import parse_yaml, prefix_errors, read_text

# The optical frame in a body frame with x forward and z up (REP 103), as qx qy qz qw.
# With `down`, the top of the image points forward.
_COLUMN_PATTERNS = (  # in TUM order
    r".*stamp.*|time.*|t",
    *(rf"([tp]_?|p_.*|pos_?|.*position.*|.*translation.*)?{axis}" for axis in "xyz"),
    *(rf"(q|.*quat|.*orientation|.*rotation).*{axis}" for axis in "xyzw"),
)
_EXPECTED_COLUMNS = (
    "8 for TUM (time, x y z, qx qy qz qw), 12 for KITTI (a 3x4 matrix), 8 or 17 for EuRoC (ns, x y z, qw qx qy qz, ...)"
)


def read_poses(path: str | Path, frame_times: np.ndarray, file_format: str | None = None) -> PoseSeries:
    """Return the poses in a file.

    Args:
        frame_times: (n,) seconds. KITTI rows have no stamps and take these.
        file_format: `tum`, `kitti` or `euroc`. By default a header names the columns, in any order, or else the
            column count decides.
    """
    names, rows = read_number_table(path)
    candidates = [
        [index for index, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in _COLUMN_PATTERNS
    ]
    candidates[0].sort(key=lambda index: "header" not in names[index])  # prefer the header stamp to the receive time
    if all(candidates) and not file_format:
        rows = rows[:, [indices[0] for indices in candidates]]
        file_format = "tum"
    with prefix_errors(path):
        file_format = file_format or _infer_format(rows)
        column_count = rows.shape[1]
        if not {"tum": column_count == 8, "kitti": column_count == 12, "euroc": column_count >= 8}[file_format]:
            raise InputError(f"has {column_count} columns; expected {_EXPECTED_COLUMNS}")
        if file_format == "kitti":
            return PoseSeries.from_rows(_convert_kitti_poses(rows.reshape(-1, 3, 4), frame_times))
        pose_columns = [1, 2, 3, 5, 6, 7, 4] if file_format == "euroc" else [1, 2, 3, 4, 5, 6, 7]
        return PoseSeries.from_rows(np.column_stack([convert_to_seconds(rows[:, 0]), rows[:, pose_columns]]))


def read_camera_offset(text: str) -> np.ndarray:
    """Return the (4, 4) pose of the optical frame in the body frame.

    `text` is `[x y z] forward|down`, `x y z qx qy qz qw`, or the name of a YAML file with T_BS.
    """
    with prefix_errors(f"the camera offset {text!r}"):
        pose = (
            _read_sensor_pose(text)
            if text.lower().endswith((".yaml", ".yml"))
            else np.concatenate(parse_mounting(text))
        )
    return make_pose_matrices(pose[None, :3], Rotation.from_quat(pose[None, 3:]))[0]


def _read_sensor_pose(path: str) -> np.ndarray:
    """Return the T_BS of a EuRoC sensor file as x, y, z, qx, qy, qz, qw."""
    documents = parse_yaml(read_text(path).removeprefix("%YAML:1.0"))
    try:
        matrix = np.asarray_chkfinite(documents[0]["T_BS"]["data"], float).reshape(4, 4)
    except (LookupError, TypeError, ValueError):
        raise InputError("expected a 4x4 T_BS of finite numbers") from None
    return np.array([*matrix[:3, 3], *_convert_to_quaternions(matrix[None, :3, :3])[0]])


def _infer_format(rows: np.ndarray) -> str:
    if rows.shape[1] == 8 and convert_to_seconds(rows[:, 0])[-1] != rows[-1, 0]:
        raise InputError("with stamps in nanoseconds and no header, qw may be first or last: give --truth-format")
    return {12: "kitti", 17: "euroc"}.get(rows.shape[1], "tum")


def _convert_kitti_poses(matrices: np.ndarray, frame_times: np.ndarray) -> np.ndarray:
    """Return (n, 8) TUM rows for (n, 3, 4) pose matrices."""
    if len(matrices) != len(frame_times):
        raise InputError(f"has {len(matrices)} KITTI poses; expected {len(frame_times)}, one for each frame")
    return np.column_stack([frame_times, matrices[:, :, 3], _convert_to_quaternions(matrices[:, :, :3])])


def _convert_to_quaternions(matrices: np.ndarray) -> np.ndarray:
    is_orthonormal = np.allclose(matrices @ matrices.transpose(0, 2, 1), np.eye(3), atol=0.01)
    if not is_orthonormal or np.linalg.det(matrices).min() < 0:
        raise InputError("holds a matrix that is not a rotation")
    return Rotation.from_matrix(matrices).as_quat()
