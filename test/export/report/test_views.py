"""The report's map and 3D view, against known geometry."""

import base64
import hashlib
import html
import re

import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.export.dataset.result import DatasetImage, DatasetResult, FailedRange
from critcam_ros.export.report.assessment import Grade
from critcam_ros.export.report.dataset_page import write_dataset_report
from critcam_ros.export.report.maps import make_gps_map, make_map
from critcam_ros.export.report.page import ProblemRow
from critcam_ros.export.report.scene_view import MAX_POINT_COUNT, UNITS_PER_RADIUS, make_scene_view
from critcam_ros.io.gps import GpsFix


def parse_path(path_data):
    return np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path_data), float)


def decode_coordinates(text):
    return np.frombuffer(base64.b64decode(text), "<i2").reshape(-1, 3)


@pytest.mark.parametrize("longitude", [10.0, 179.9995])
def test_gps_map_has_north_up_and_true_scale(longitude):
    east_longitude = (longitude + 0.002 + 180) % 360 - 180
    fixes = {0: GpsFix(60.0, longitude), 5: GpsFix(60.001, longitude), 9: GpsFix(60.001, east_longitude)}
    view = make_gps_map(fixes, [])
    steps_m = np.diff(parse_path(view.path_data), axis=0) * 20 / view.scale_length
    assert view.scale_text == "20 m"
    assert steps_m == pytest.approx(np.array([[0, -111.3], [111.3, 0]]), abs=1)


def test_map_marks_path_around_every_problem_with_its_row_number():
    positions = np.column_stack([np.arange(5.0), np.zeros(5)])
    problems = [ProblemRow(0, 5, "", "", "", is_harmless=True), ProblemRow(12, 25, "", "", "")]
    view = make_map([0, 10, 20, 30, 40], positions, problems, "", is_metric=False)
    assert np.array_equal(parse_path(view.problem_path_data), parse_path(view.path_data)[1:4])
    assert view.labels == [(2, 50, 50)]


def test_scene_view_is_framed_without_outliers_and_bounded():
    points = np.random.default_rng(0).uniform(-1, 1, (2 * MAX_POINT_COUNT, 3))
    points[:2] = [[1e9, 0, 0], [np.nan, 0, 0]]
    view = make_scene_view(np.zeros((1, 3)), np.eye(3)[None], points)
    decoded_points = decode_coordinates(view.points)
    assert len(decoded_points) == MAX_POINT_COUNT - 1 == len(base64.b64decode(view.colours)) // 3
    assert 0.5 < np.abs(decoded_points).max() / UNITS_PER_RADIUS < 1
    frustum = decode_coordinates(view.frustums)
    assert (frustum[1:, 2] > frustum[0, 2]).all()


def test_dataset_report_escapes_names_and_admits_only_its_own_script(tmp_path):
    name = "</script><script>alert(1)</script>.jpg"
    observations = np.zeros((0, 2)), np.zeros(0, int)
    image = DatasetImage(0, 0, "0.jpg", "", name, Camera.guess(64, 48), np.eye(3), np.zeros(3), *observations)
    failed_range = FailedRange(0, 3, name, name, "Not registered", "Capture it again.")
    result = DatasetResult(name, Grade.WEAK, "Usable in part", failed_ranges=[failed_range], images=[image])
    write_dataset_report(tmp_path, result)
    page = (tmp_path / "report.html").read_text("utf-8")
    (script,) = re.findall("<script>(.*?)</script>", page, re.DOTALL)
    assert f"script-src 'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'" in page
    assert f"{html.escape(name)} to {html.escape(name)}" in page
    assert page.index("To capture again") < page.index("<svg") < page.index("<canvas") < page.index("<img")
