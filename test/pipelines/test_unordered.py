import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.pipelines import unordered
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.samples import iterate_views

CAMERA = Camera(256, 192, 190, 190, 127.5, 95.5)
BLANK_VIEW = make_view(np.zeros((192, 256), np.uint8), CAMERA)


def render_views(motion, seed, **options):
    return list(iterate_views(render_sequence(motion, seed, camera=CAMERA, texture="leaves", **options)))


def test_match_unordered_separates_shuffled_translation_panorama_and_blank_image():
    views = (
        render_views("nadir", 1, frames=14, speed=0.15) + render_views("yaw", 2, frames=6, yaw_deg=14) + [BLANK_VIEW]
    )
    order = np.random.default_rng(0).permutation(len(views)).tolist()
    result = unordered.match_unordered(enumerate(views[index] for index in order), load_classifier())
    verdicts = {tuple(sorted((order[i], order[j]))): estimate.verdict for i, j, estimate in result.pairs}
    assert [verdicts[i, i + 1] for i in range(13)] == ["good"] * 13
    assert [verdicts[i, i + 1] for i in range(14, 19)] == ["rotation"] * 5
    assert result.attempted_pair_count < 0.6 * 21 * 20 / 2
    components = [sorted(order[pose.frame] for pose in poses) for poses in result.trajectory.components]
    assert components == [list(range(14)), list(range(14, 20)), [20]]
    assert len({result.viewpoints[order.index(index)] for index in range(14, 20)}) == 1
    assert len(set(result.viewpoints.values())) == 16
    (initial_pair,) = [(i, j) for i, j, _ in result.pairs if result.get_columns(i, j)["initial"] == "1"]
    summary = result.format_summary({frame: f"p{index}.jpg" for frame, index in enumerate(order)})
    assert max(order[frame] for frame in initial_pair) < 14
    assert f"Best initial pair: p{order[initial_pair[0]]}.jpg, p{order[initial_pair[1]]}.jpg" in summary
    assert "Isolated images: p20.jpg" in summary
    assert summary.count("Same viewpoint: ") == 1


def test_match_unordered_keeps_viewpoints_of_slow_translation_distinct():
    result = unordered.match_unordered(enumerate(render_views("nadir", 1, frames=12, speed=0.015)), load_classifier())
    assert len(result.trajectory.components) == 1
    assert result.viewpoints[11] != result.viewpoints[0]


def test_match_unordered_matches_portrait_with_landscape_image():
    first, second = render_views("nadir", 1, frames=2, speed=0.1)
    portrait = make_view(np.rot90(second.image).copy(), Camera(192, 256, 190, 190, 95.5, 127.5))
    ((_, _, estimate),) = unordered.match_unordered(enumerate([first, portrait]), load_classifier()).pairs
    assert estimate.verdict == "good"


@pytest.mark.parametrize("count", [0, 1, 2])
def test_match_unordered_finds_no_pairs_without_texture(count):
    result = unordered.match_unordered(enumerate([BLANK_VIEW] * count), load_classifier())
    assert not result.pairs
    assert "Best initial pair: none" in result.format_summary({})


def test_match_unordered_rejects_too_many_images(monkeypatch):
    monkeypatch.setattr(unordered, "MAX_IMAGE_COUNT", 2)
    with pytest.raises(InputError, match="3 images; expected at most 2"):
        unordered.match_unordered(enumerate([BLANK_VIEW] * 3), load_classifier())
