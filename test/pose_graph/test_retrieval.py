import numpy as np
import pytest

from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.pose_graph.retrieval import InvertedIndex, compute_visual_words, iterate_verified
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.samples import iterate_views


@pytest.mark.parametrize("feature_type", ["orb", "sift"])
def test_query_retrieves_view_of_same_scene(feature_type):
    view_pairs = [
        list(iterate_views(render_sequence("nadir", seed, frames=2, speed=0.1, texture="leaves"))) for seed in range(6)
    ]
    index = InvertedIndex()
    for key, (first, _) in enumerate(view_pairs):
        index.add(key, compute_visual_words(first, feature_type))
    assert [index.query(compute_visual_words(second, feature_type), 1) for _, second in view_pairs] == [
        [key] for key in range(6)
    ]


def test_index_keeps_all_but_removed_keys_across_merges():
    index = InvertedIndex()
    words = np.random.default_rng(0).permutation(5000).reshape(100, 50)
    for key in range(100):
        index.remove(key - 31)
        index.add(key, np.sort(words[key]))
    assert [key for key in range(100) if index.query(np.sort(words[key]), 5) == [key]] == list(range(69, 100))


@pytest.mark.parametrize("feature_type", ["orb", "sift"])
def test_query_returns_nothing_for_blank_view(feature_type):
    index = InvertedIndex()
    words = compute_visual_words(make_view(np.zeros((120, 160), np.uint8)), feature_type)
    assert index.query(words, 3) == []
    index.add(0, words)
    assert index.query(words, 3) == []


def test_iterate_verified_stops_at_third_failure():
    candidates = iter(range(10))
    results = {0: "a", 2: "b", 4: "c", 6: "d"}
    assert list(iterate_verified(candidates, results.get)) == [(0, "a"), (2, "b"), (4, "c")]
    assert next(candidates) == 6
