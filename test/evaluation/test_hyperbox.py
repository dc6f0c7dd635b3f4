import numpy as np
import pytest

from critcam_ros.evaluation.hyperbox import contains_samples, find_acceptable_box, sample_latin_hypercube


@pytest.mark.parametrize("seed", range(5))
def test_find_acceptable_box_recovers_region_and_keeps_irrelevant_axis(seed):
    full_box = np.array([[0.0] * 3, [1.0] * 3])
    expected_box = np.array([[0.3, 0, 0], [0.8, 0.6, 1]])
    samples = sample_latin_hypercube(full_box, 200, np.random.default_rng(seed))
    box = find_acceptable_box(full_box, samples, contains_samples(expected_box, samples))
    assert box == pytest.approx(expected_box, abs=0.06)


def test_find_acceptable_box_excludes_corner_beyond_diagonal_boundary():
    full_box = np.array([[0.0, 0], [1, 1]])
    rng = np.random.default_rng(0)
    samples = sample_latin_hypercube(full_box, 200, rng)
    box = find_acceptable_box(full_box, samples, samples.sum(axis=1) < 1)
    assert (sample_latin_hypercube(box, 1000, rng).sum(axis=1) < 1).mean() > 0.95
    assert np.ptp(box, axis=0).prod() > 0.18
