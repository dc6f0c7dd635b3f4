import cv2
import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.export.colmap import convert_camera, write_colmap
from critcam_ros.export.lenses import unify_cameras

PINHOLE = (640, 480, 500.0, 505.0, 322.0, 236.0)


@pytest.mark.parametrize(
    ("camera", "expected_model"),
    [
        (Camera(*PINHOLE, (0,) * 5), "PINHOLE"),
        (Camera(*PINHOLE, (-0.2, 0.05, 0.002, -0.001, 0)), "OPENCV"),
        (Camera(*PINHOLE, (-0.2, 0.05, 0.002, -0.001, 0.03)), "FULL_OPENCV"),
        (Camera(*PINHOLE, (0.3, 0.05, 0.002, -0.001, 0.03, 0.5, 0.1, 0.02)), "FULL_OPENCV"),
        (Camera(*PINHOLE, (0.03, -0.01, 0.002, -0.001), fisheye=True), "OPENCV_FISHEYE"),
        (Camera.from_fov(640, 480, 160), "OPENCV_FISHEYE"),
        (Camera.guess(640, 480), "SIMPLE_RADIAL"),
        (Camera(640, 480, 500, 500, 319.5, 239.5, (-0.2, 0.05, 0, 0), source="estimate"), "RADIAL"),
    ],
)
def test_converted_camera_projects_identically_in_colmap(camera, expected_model):
    pycolmap = pytest.importorskip("pycolmap")
    model, parameters = convert_camera(camera)
    points = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 4), (50, 3))
    colmap_pixels = pycolmap.Camera(model=model, width=640, height=480, params=parameters).img_from_cam(points)
    assert model == expected_model
    assert colmap_pixels - 0.5 == pytest.approx(camera.project(points), abs=0.01)


def test_write_colmap_groups_images_by_camera_and_merges_regions(tmp_path):
    zoomed_camera = Camera(64, 48, 200.0, 200.0, 31.5, 23.5)
    cameras = {0: Camera.from_fov(64, 48, 80), 1: Camera.from_fov(64, 48, 78), 2: zoomed_camera}
    rows, columns = np.mgrid[:3, :4]
    regions = [columns < 2, rows < 1]
    names = {frame: f"{frame}.jpg" for frame in cameras}
    write_colmap(tmp_path, names, unify_cameras(cameras), [(0, 2)], None, lambda frame: regions[:frame])

    assert (tmp_path / "cameras.txt").read_text().splitlines()[2] == "2 PINHOLE 64 48 200 200 32 24"
    assert (tmp_path / "camera_1.txt").read_text().split() == ["0.jpg", "1.jpg"]
    assert (tmp_path / "pairs.txt").read_text() == "0.jpg 2.jpg\n"
    masks = [cv2.imread(str(tmp_path / "masks" / f"{name}.png"), cv2.IMREAD_GRAYSCALE) for name in names.values()]
    assert [np.mean(mask == 255) for mask in masks] == pytest.approx([1, 1 / 2, 1 / 3])
    assert masks[2][16:, 32:].all()
