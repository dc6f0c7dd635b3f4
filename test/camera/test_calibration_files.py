"""Calibration files in each tool's format: valid, hand-edited and corrupt."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, InputError

CAMERA = Camera(640, 480, 500.5, 501.5, 320.25, 240.75, (-0.25, 0.0625, 0.001, -2e-5))
FISHEYE = replace(CAMERA, fisheye=True)
ROS = """image_width: 640
image_height: 480
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [500.5, 0, 320.25, 0, 501.5, 240.75, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 4
  data: [-0.25, 0.0625, 0.001, -2e-5]
projection_matrix:
  rows: 3
  cols: 4
  data: [450, 0, 319, 0, 0, 451, 239, 0, 0, 0, 1, 0]
"""
OST = """# oST version 5.0 parameters
[image]
width
640
height
480

[narrow_stereo/left]
camera matrix
500.5 0 320.25
0 501.5 240.75
0 0 1

distortion
-0.25 0.0625 0.001 -2e-5
"""
KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [500.5, 501.5, 320.25, 240.75]
  distortion_model: radtan
  distortion_coeffs: [-0.25, 0.0625, 0.001, -2e-5]
  resolution: [640, 480]
  rostopic: /left/image_raw
"""
ORB_SLAM = """%YAML:1.0
Camera.type: "PinHole"
Camera.width: 640
Camera.height:480
Camera1.fx: 500.5
Camera1.fy: 501.5
Camera1.cx: 320.25
Camera1.cy: 240.75
Camera1.k1: -0.25
Camera1.k2: 0.0625
Camera1.p1: 0.001
Camera1.p2: -2e-5
"""
VINS_HEADER = "%YAML:1.0\n---\nimage_width: 640\nimage_height: 480\n"
VINS = f"""{VINS_HEADER}model_type: PINHOLE
distortion_parameters: {{k1: -0.25, k2: 0.0625, p1: 0.001, p2: -2e-5}}
projection_parameters: {{fx: 500.5, fy: 501.5, cx: 320.25, cy: 240.75}}
"""
VINS_FISHEYE = f"""{VINS_HEADER}model_type: KANNALA_BRANDT
projection_parameters: {{k2: -0.25, k3: 0.0625, k4: 0.001, k5: -2e-5, mu: 500.5, mv: 501.5, u0: 320.25, v0: 240.75}}
"""
ECHO = (
    "height: 480\nwidth: 640\nd: [-0.25, 0.0625, 0.001, -2e-5]\nk: [500.5, 0, 320.25, 0, 501.5, 240.75, 0, 0, 1]\n---\n"
)
COLMAP = "# Camera list\n1 OPENCV 640 480 500.5 501.5 320.75 241.25 -0.25 0.0625 0.001 -2e-5\n"
PINHOLE_FILES = {
    "ros": ROS,
    "ost": OST,
    "kalibr": KALIBR,
    "orb": ORB_SLAM,
    "vins": VINS,
    "echo": ECHO * 2,
    "colmap": COLMAP,
}


@pytest.fixture
def parse_camera(tmp_path):
    def parse_camera(text, encoding="utf-8", **options):
        (tmp_path / "camera.txt").write_bytes(text.encode(encoding))
        return Camera.from_file(tmp_path / "camera.txt", **options)

    return parse_camera


@pytest.mark.parametrize("format_name", PINHOLE_FILES)
def test_calibration_formats_give_same_camera_despite_encoding_and_whitespace(parse_camera, format_name):
    text = PINHOLE_FILES[format_name]
    assert parse_camera(text) == CAMERA
    assert parse_camera(text.replace("\n", " \r\n"), "utf-8-sig") == CAMERA
    assert (
        parse_camera("\n# Kamera für die Drohne\n" + text.replace("  ", "\t").replace("\n", "\n\n").rstrip(), "cp1252")
        == CAMERA
    )


@pytest.mark.parametrize(
    "text",
    [
        ROS.replace("plumb_bob", "equidistant"),
        KALIBR.replace("radtan", "equidistant"),
        ORB_SLAM.replace("PinHole", "KannalaBrandt8").replace(".p1", ".k3").replace(".p2", ".k4"),
        VINS_FISHEYE,
        COLMAP.replace("OPENCV", "OPENCV_FISHEYE"),
    ],
    ids=["ros", "kalibr", "orb", "vins", "colmap"],
)
def test_calibration_formats_give_same_fisheye_camera(parse_camera, text):
    assert parse_camera(text) == FISHEYE


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_from_file_reads_opencv_file_storage(tmp_path, suffix):
    storage = cv2.FileStorage(str(tmp_path / f"camera{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", CAMERA.matrix)
    storage.write("distortion_coefficients", np.array([[*CAMERA.distortion, *[0] * 10]]))
    storage.release()
    assert Camera.from_file(tmp_path / f"camera{suffix}") == replace(
        CAMERA, distortion=(*CAMERA.distortion, 0, 0, 0, 0)
    )


def test_from_file_uses_projection_matrix_for_rectified_images(parse_camera):
    assert parse_camera(ROS, rectified=True) == Camera(640, 480, 450, 451, 319, 239)
    assert parse_camera(KALIBR, rectified=True) == replace(CAMERA, distortion=())


def test_orb_slam_stereo_file_gives_raw_camera_unless_rectified(parse_camera):
    left = """LEFT.width: 640
LEFT.height: 480
LEFT.D: !!opencv-matrix {rows: 1, cols: 4, data: [-0.25, 0.0625, 0.001, -2e-5]}
LEFT.K: !!opencv-matrix {rows: 3, cols: 3, data: [500.5, 0, 320.25, 0, 501.5, 240.75, 0, 0, 1]}
LEFT.P: !!opencv-matrix {rows: 3, cols: 4, data: [450, 0, 319, 0, 0, 450, 239, 0, 0, 0, 1, 0]}
"""
    rectified = "%YAML:1.0\nCamera.fx: 450\nCamera.fy: 450\nCamera.cx: 319\nCamera.cy: 239\n"
    text = rectified + left + left.replace("LEFT", "RIGHT").replace("500.5", "505")
    assert parse_camera(text) == CAMERA
    assert parse_camera(text, rectified=True) == Camera(640, 480, 450, 450, 319, 239)
    assert parse_camera(text, name="RIGHT").fx == parse_camera(text, topic="/camera/right/image_raw").fx == 505


@pytest.mark.parametrize(
    ("model", "focal_lengths", "fy"), [("SIMPLE_FISHEYE", "300", 300), ("FISHEYE", "300 301", 301)]
)
def test_colmap_fisheye_without_coefficients_is_equidistant(parse_camera, model, focal_lengths, fy):
    camera = parse_camera(f"1 {model} 640 480 {focal_lengths} 320 240")
    assert camera == Camera(640, 480, 300, fy, 319.5, 239.5, fisheye=True)


def test_from_file_selects_camera_by_name_or_topic(parse_camera, caplog):
    stereo = KALIBR + KALIBR.replace("cam0", "cam1").replace("left", "right").replace("500.5", "600")
    assert parse_camera(stereo, name="cam1").fx == parse_camera(stereo, topic="/right/image_raw").fx == 600
    assert parse_camera(stereo, topic="/right/image_raw/compressed").fx == 600
    assert (
        parse_camera(OST + OST.replace("left", "right").replace("500.5", "600"), name="narrow_stereo/right").fx == 600
    )
    assert not caplog.records
    assert parse_camera(stereo) == CAMERA
    assert "cam0, cam1: using the first" in caplog.text
    with pytest.raises(InputError, match="no camera 'cam2', only cam0, cam1"):
        parse_camera(stereo, name="cam2")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no calibration found"),
        (KALIBR.replace("pinhole", "omni"), "'omni' is not supported"),
        (KALIBR.replace("radtan", "fov"), "'fov' is not supported"),
        (COLMAP.replace("OPENCV", "FOV"), "'FOV' is not supported"),
        (ROS.replace("500.5", "0").replace("450", "0"), "never calibrated"),
        (ROS.replace("500.5", "500,5"), "9 numbers, not 10"),
        (KALIBR.replace("-0.25", "-0,25"), "4 coefficients, not 5"),
        (ORB_SLAM.replace("500.5", "500,5"), "'500,5', which is not a number"),
        (ORB_SLAM.replace("Camera1.k2", "Camera1.k_2"), "k2 is missing"),
        (ORB_SLAM + "Camera1.fx: 400\n", "line 13: Camera1.fx is given twice"),
        (ROS.replace("distortion_coefficients", "distortion_coeficients"), "distortion_coefficients is missing"),
        (ROS.replace("image_height: 480\n", ""), "a width and a height"),
        (ROS.replace("640", "40000"), "40000x480; expected 1 to 32768"),
        (ROS.replace("500.5", ".nan"), "not a number"),
        (KALIBR.replace("500.5, 501.5", "2.8, 2.8"), "in pixels"),
        (ROS.replace("\n", "\0"), "not UTF-8"),
        ("a: &a [1, 1]\nb: [*a, *a]", "aliases"),
        ("".join(map("Camera{}.fx: 1\n".format, range(99))), "limit of 64 cameras"),
        ("[" * 5000, "not valid YAML"),
        ("#" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_invalid_calibration_file_raises_one_line_error_that_names_cause(parse_camera, text, expected_message):
    with pytest.raises(InputError, match=rf"^[^\n]*camera\.txt: .*{expected_message}[^\n]*$"):
        parse_camera(text)


@pytest.mark.parametrize("format_name", PINHOLE_FILES)
def test_fuzzed_calibration_file_gives_camera_or_one_line_error(parse_camera, format_name):
    rng = np.random.default_rng(0)
    tokens = [*"[]{}:,-#!&*|>'\"%\n\t 0e", "", "nan", "1e999", "null", "!!python/name:os.x ", "\n- ", "? ", "é"]
    cameras = []
    messages = []
    for _ in range(120):
        characters = list(PINHOLE_FILES[format_name])
        for index in rng.integers(0, len(characters), 2):
            characters[index] = tokens[rng.integers(len(tokens))]
        try:
            cameras.append(parse_camera("".join(characters)))
        except InputError as error:
            messages.append(str(error))
    assert cameras and messages
    assert all(np.isfinite(camera.matrix).all() for camera in cameras)
    assert [message for message in messages if not re.fullmatch(r".*camera\.txt: .+", message)] == []


def test_from_file_reads_third_party_calibrations(shared):
    expected_focals = {"euroc": 458, "kalibr": 458, "opencv": 535, "orbslam2": 458, "orbslam3": 425, "ost": 1588}
    expected_focals.update({"ros_equi": 347, "ros_plumb": 537, "ros_rational": 1501})
    for prefix, focal in expected_focals.items():
        cameras = [Camera.from_file(path) for path in (shared / "calibrations").glob(prefix + "*")]
        assert {(int(camera.fx), camera.fisheye, any(camera.distortion)) for camera in cameras} == {
            (focal, prefix == "ros_equi", True)
        }
    with pytest.raises(InputError, match="'MEI' is not supported"):
        Camera.from_file(shared / "calibrations" / "vins_mei_3dm.yaml")
