import numpy as np
import pytest

from critcam_ros.pipelines.dataset.coverage import BLOCK_SIZE, select_covering_views


def select_on_line(positions, count, sharpness=None):
    centres = positions[:, None] * (1.0, 0, 0)
    ones = np.ones(len(positions))
    return select_covering_views(
        centres, ones[:, None] * (0, 0, 1), ones, ones if sharpness is None else sharpness, count
    )


@pytest.mark.parametrize("view_count", [5, 31, 100, 2 * BLOCK_SIZE + 1])
def test_selection_has_count_distinct_views_with_even_gaps(view_count):
    positions = np.linspace(0, 6, view_count)
    indices = select_on_line(positions, 30)
    assert len(set(indices)) == len(indices) == min(view_count, 30)
    assert np.diff(positions[indices]).max() <= 2.1 * 6 / (len(indices) - 1)


def test_selection_covers_path_that_is_travelled_repeatedly():
    positions = np.concatenate([np.linspace(0, 1, 20), np.linspace(1, 0, 20)] * 3 + [np.linspace(0, 2, 40)])
    selected = positions[select_on_line(positions, 8)]
    assert np.abs(positions[:, None] - selected).min(axis=1).max() < 0.2


def test_selection_avoids_blurred_views():
    sharpness = np.where(np.arange(120) % 3 == 1, 1.0, 0.4)
    assert sharpness[select_on_line(np.linspace(0, 2, 120), 10, sharpness)].min() == 1
