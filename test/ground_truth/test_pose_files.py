import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros import InputError
from critcam_ros.ground_truth.depth_readers import read_depth_file
from critcam_ros.ground_truth.number_tables import read_number_table
from critcam_ros.ground_truth.pose_files import read_camera_offset, read_poses

TIMES = 1_700_000_000 + np.arange(4) / 10
POSITIONS = np.arange(12.0).reshape(4, 3)
ORIENTATIONS = Rotation.random(4, random_state=0)
POSE_MATRICES = np.dstack([ORIENTATIONS.as_matrix(), POSITIONS])
XYZW = ORIENTATIONS.as_quat()
WXYZ = XYZW[:, [3, 0, 1, 2]]
EUROC_HEADER = "timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.txt", **savetxt_options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            np.savetxt(path, content, **savetxt_options)
        return path

    return write_file


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.c_[TIMES, POSITIONS, XYZW], {}),
        (np.c_[TIMES, POSITIONS, XYZW][[2, 0, 0, 3, 1]], {"header": "timestamp tx ty tz qx qy qz qw"}),
        (np.c_[TIMES * 1e9, POSITIONS, XYZW], {"header": "time,x,y,z,qx,qy,qz,qw", "delimiter": ","}),
        (np.c_[TIMES * 1e9, POSITIONS, WXYZ], {"header": EUROC_HEADER, "delimiter": ","}),
        (np.c_[TIMES * 1e9, POSITIONS, WXYZ, np.zeros((4, 9))], {"delimiter": ", "}),
        (
            np.c_[WXYZ, np.ones(4), POSITIONS, TIMES],
            {"header": "qw;qx;qy;qz;seq;x (m);y (m);z (m);t", "delimiter": ";"},
        ),
        (POSE_MATRICES.reshape(4, 12), {}),
    ],
)
def test_read_poses_returns_same_poses_for_all_formats(write_file, rows, options):
    poses = read_poses(write_file(rows, **options), TIMES).interpolate(TIMES)
    assert poses[:, :3] == pytest.approx(POSE_MATRICES, abs=1e-4)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (np.c_[TIMES * 1e9, POSITIONS, WXYZ], "qw may be first or last"),
        (np.c_[TIMES, XYZW, POSITIONS], "has norm .*; expected 1"),
        (np.c_[TIMES, POSITIONS], "has 4 columns"),
        (np.ones((4, 12)), "not a rotation"),
        (np.eye(3, 4).reshape(1, 12), "has 1 KITTI poses; expected 4"),
        (np.c_[TIMES, POSITIONS, XYZW][:1], "has 1 valid poses .* expected at least 2"),
        ("1 2 3\n4 five 6", "column 2 mixes numbers and text, first at line 2"),
        ("1 2 3\n\n4 5", "line 3 has 2 columns; expected 3"),
        ("", "no numbers"),
    ],
)
def test_read_poses_error_names_file_and_cause(write_file, content, expected_message):
    with pytest.raises(InputError, match=f"table.txt: .*{expected_message}"):
        read_poses(write_file(content), TIMES)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2\n3 -4",
        "\ufeff1.5,2\r\n3,-4\r\n",
        "Sequence 7\n\na;b\n1,5;2\n3;-4\n;",
        "1,5\t2\n3\t-4",
        '"1.5","2",\n"3","-4",',
        " 15e-1 , +2 # first\n3 , -4",
    ],
)
def test_read_number_table_accepts_common_delimiters_and_decimal_marks(write_file, text):
    _, rows = read_number_table(write_file(text))
    assert rows.tolist() == [[1.5, 2], [3, -4]]


def test_read_poses_selects_rostopic_echo_columns_by_name(write_file):
    fields = ["header.stamp", "header.frame_id", *(f"pose.position.{axis}" for axis in "xyz")]
    fields += [f"pose.orientation.{axis}" for axis in "xyzw"]
    lines = ["%time," + ",".join(f"field.{name}" for name in fields)]
    for index, time in enumerate(TIMES):
        lines.append(",".join(map(str, [index, round(time * 1e9), "map", *POSITIONS[index], *XYZW[index]])))
    poses = read_poses(write_file("\n".join(lines)), TIMES).interpolate(TIMES)
    assert poses[:, :3, 3] == pytest.approx(POSITIONS, abs=1e-4)


def test_interpolate_returns_nan_during_tracking_loss(write_file):
    rows = np.c_[TIMES, POSITIONS, XYZW]
    rows[2, 4:] = 0
    x_positions = read_poses(write_file(rows), TIMES).interpolate(TIMES + 0.025)[:, 0, 3]
    assert x_positions == pytest.approx([0.75, 3.75, np.nan, 9], abs=1e-4, nan_ok=True)


def test_read_camera_offset_orients_optical_axes_for_named_mounts():
    x_axis, y_axis, z_axis, position = read_camera_offset("0.1, 0, -0.2 forward")[:3].T.round(9).tolist()
    assert (x_axis, y_axis, z_axis, position) == ([0, -1, 0], [0, 0, -1], [1, 0, 0], [0.1, 0, -0.2])
    assert read_camera_offset("down")[:3, :3].T.round(9).tolist() == [[0, -1, 0], [-1, 0, 0], [0, 0, -1]]


def test_read_camera_offset_reads_euroc_sensor_file(write_file):
    matrix = read_camera_offset("1 2 3 " + " ".join(map(str, XYZW[0])))
    assert matrix[:3] == pytest.approx(np.c_[ORIENTATIONS[0].as_matrix(), [1, 2, 3]])
    path = write_file(f"%YAML:1.0\nT_BS:\n  rows: 4\n  data: {matrix.ravel().tolist()}", "sensor.yaml")
    assert read_camera_offset(str(path)) == pytest.approx(matrix)


@pytest.mark.parametrize("text", ["1 2 3", "up", "0 0 0 0 0 0 0", "0 0 nan down", " ", "absent.yaml"])
def test_read_camera_offset_error_names_invalid_text(text):
    with pytest.raises(InputError, match=f"camera offset '{text}'"):
        read_camera_offset(text)


def test_read_depth_file_interpolates_over_invalid_depths(write_file):
    path = write_file(np.c_[TIMES, [2, 0, np.nan, 5]])
    assert read_depth_file(path, TIMES) == pytest.approx([2, 3, 4, 5], abs=1e-4)


def test_read_depth_file_rejects_stamps_outside_frame_range(write_file):
    with pytest.raises(InputError, match=r"spans 1700000100\.000 .* the frames span 1700000000\.000"):
        read_depth_file(write_file(np.c_[TIMES + 100, np.ones(4)]), TIMES)
