import numpy as np
import pytest

from critcam_ros.geometry.robust import apply_threshold, compute_median, compute_quantile, compute_quartiles


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 2, 7, 100, 5000])
def test_quantile_is_element_of_sorted_values_with_duplicates_and_strides(dtype, count):
    rng = np.random.default_rng(count)
    values = rng.uniform(0, 30, 2 * count).astype(dtype)[::2]
    original = values.copy()
    for fraction in (0, 1, *rng.uniform(size=20)):
        assert compute_quantile(values, fraction) == np.sort(values)[min(int(count * fraction), count - 1)]
    assert np.array_equal(values, original)


def test_quartiles_rank_nan_last():
    assert compute_quartiles(np.array([np.nan, 3, 0, 2, np.nan, 1, 4, np.nan])) == (2, 4, np.inf)


def test_median_of_no_values_raises_error():
    with pytest.raises(ValueError, match="of 0 values"):
        compute_median(np.empty(0))


@pytest.mark.parametrize("seed", range(5))
def test_quartiles_under_mask_equal_those_of_selected_values(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=50)
    mask = rng.uniform(size=50) < 0.5
    assert compute_quartiles(values, mask) == compute_quartiles(values[mask])


def test_threshold_includes_equal_values_and_excludes_nan_and_masked_values():
    mask, count = apply_threshold(np.array([1, 2, np.nan, 3, 4]), 2, np.arange(5) < 4)
    assert mask.tolist() == [False, True, False, True, False]
    assert count == 2
