import pytest

from critcam_ros import Gate
from critcam_ros.simulation.textures import make_texture


@pytest.mark.parametrize(
    ("stamps_s", "uses_sift"), [((0, 0.2, 0.65), False), ((0, 0.2, 2.0), True), ((0, 0.45, 0.9), True)]
)
def test_reference_tracker_matches_photos_by_sift_but_tracks_across_video_dropout(stamps_s, uses_sift):
    texture = make_texture("leaves", 512, 0)
    gate = Gate()
    for index, stamp_s in enumerate(stamps_s):
        gate.process(texture[:240, 2 * index : 2 * index + 320], stamp_s)
    assert gate.last_result.estimate.matches
    assert ("sift" in gate.last_result.view.cache) == uses_sift
