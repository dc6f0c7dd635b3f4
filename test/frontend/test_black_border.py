import cv2
import numpy as np
import pytest

from critcam_ros.frontend.alignment import compute_overlap
from critcam_ros.frontend.black_border import find_content_mask
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.simulation.textures import make_texture

IMAGE = np.maximum(make_texture("leaves", 512, 0)[:240, :320], 30)
ROWS, COLUMNS = np.mgrid[:240, :320]
CONTENT_MASKS = {
    "pillarbox": np.abs(COLUMNS - 159.5) < 80,
    "letterbox": np.abs(ROWS - 119.5) < 90,
    "fisheye": np.hypot(COLUMNS - 159.5, ROWS - 119.5) < 140,
}


@pytest.mark.parametrize("black_level", [0, 16])
@pytest.mark.parametrize("border", CONTENT_MASKS)
def test_content_mask_matches_border(border, black_level):
    expected = CONTENT_MASKS[border]
    view = make_view(np.where(expected, IMAGE, np.uint8(black_level)))
    assert np.mean((view.content_mask > 0) != expected) < 0.01
    distances_px = cv2.distanceTransform(expected.view(np.uint8), cv2.DIST_L2, 3)
    columns, rows = view.corners.T.astype(int)
    assert distances_px[rows, columns].min() > 10


def test_content_mask_is_none_for_ordinary_image_and_for_object_on_black():
    assert find_content_mask(IMAGE) is None
    is_object = (np.abs(COLUMNS - 100) < 60) & (np.abs(ROWS - 130) < 80)
    assert find_content_mask(IMAGE * is_object) is None


def test_overlap_counts_only_content():
    view = make_view(IMAGE * CONTENT_MASKS["pillarbox"])
    shift = np.array([[1.0, 0, 80], [0, 1, 0], [0, 0, 1]])
    assert compute_overlap(view, view, shift) == pytest.approx(0.5, abs=0.08)
