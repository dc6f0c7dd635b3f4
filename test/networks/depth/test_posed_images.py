from dataclasses import replace

import pytest

from critcam_ros.camera.model import Camera
from critcam_ros.networks.depth.posed_images import select_camera


@pytest.mark.parametrize(("size", "expected_source"), [((160, 120), "estimate"), ((240, 320), "guess")])
def test_final_estimate_replaces_guess_only_at_its_aspect_ratio(size, expected_source):
    guess = replace(Camera.from_fov(*size, 70), source="guess")
    camera = select_camera(guess, replace(Camera.from_fov(320, 240, 50), source="estimate"))
    assert (camera.source, camera.width, camera.height) == (expected_source, *size)
    assert camera.fx == pytest.approx(camera.fy)
