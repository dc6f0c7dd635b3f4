import cv2
import numpy as np
import pytest

from critcam_ros.geometry.similarity_fit import fit_similarity


@pytest.mark.parametrize("seed", range(5))
def test_similarity_residuals_are_offsets_of_outliers(seed):
    rng = np.random.default_rng(seed)
    first = rng.uniform(0, 300, (40, 2))
    transform = cv2.getRotationMatrix2D(rng.uniform(0, 300, 2), rng.uniform(-180, 180), rng.uniform(0.5, 2))
    offsets = rng.normal(0, 5, (40, 2)) * (np.arange(40) < 10)[:, None]
    second = cv2.transform(first[None], transform)[0] + offsets
    squared_residuals = fit_similarity(first, second, np.arange(40) >= 10)
    assert squared_residuals == pytest.approx(np.square(offsets).sum(axis=1), abs=1e-6)
