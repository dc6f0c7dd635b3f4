import cv2
import numpy as np
import pytest

from critcam_ros.frontend.corner_kernels import estimate_noise_sigma, find_cell_corners
from critcam_ros.frontend.image_kernels import compute_sharpness, halve_padded_image, pad_image
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.simulation.textures import make_texture

TEXTURE = make_texture("leaves", 512, 0)
INTERIOR = np.s_[16:-16, 16:-16]  # of a padded image


def test_sharpness_of_ramp_is_geometric_mean_of_slopes():
    y, x = np.indices((40, 50))
    expected = np.sqrt(1 * 4 * np.sqrt(39 / 40 * 49 / 50))
    assert compute_sharpness((x + 4 * y).astype(np.uint8)) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(240, 320), (193, 301), (33, 47)])
def test_normalized_image_is_ratio_of_smoothed_image_to_local_mean(shape):
    image = TEXTURE[: shape[0], : shape[1]] // 2 + 40
    levels = image.astype(float)
    kernel = np.convolve(np.ones(14), [1, 1]) / 28
    expected = 128 * cv2.GaussianBlur(levels, (3, 3), 0) / cv2.sepFilter2D(levels, -1, kernel, kernel)
    normalized = make_view(image).normalized_image
    assert np.abs(normalized[INTERIOR] - expected)[8:-8, 8:-8].mean() < 1
    assert np.array_equal(normalized, np.pad(normalized[INTERIOR], 16, mode="edge"))


@pytest.mark.parametrize("level", [3, 100, 255])
def test_normalized_image_of_constant_is_mid_grey(level):
    assert (make_view(np.full((61, 83), level, np.uint8)).normalized_image == 128).all()


def test_normalized_image_saturates_at_bright_spot_on_black():
    image = np.zeros((60, 80), np.uint8)
    image[30:33, 40:43] = 255
    assert make_view(image).normalized_image[INTERIOR][31, 41] == 255


def test_halved_ramp_is_sampled_at_block_centres():
    y, x = np.indices((31, 41))
    halved = halve_padded_image(pad_image((2 * x + 4 * y).astype(np.uint8)))[INTERIOR]
    assert np.array_equal(halved[1:, 1:], (4 * x + 8 * y + 3)[1:15, 1:20])


def test_cell_corners_are_maxima_of_minimum_eigenvalue_above_threshold():
    image = TEXTURE[:66, :86].copy()
    cell_maxima = (response := cv2.cornerMinEigenVal(image, 3))[3:-3, 3:-3].reshape(6, 10, 8, 10).max(axis=(1, 3))
    threshold = np.median(cell_maxima)
    x, y = find_cell_corners(image, None, 10, 3, threshold).T.astype(int) // 2
    assert response[y, x] == pytest.approx(cell_maxima[cell_maxima > threshold], rel=1e-3)


def test_noise_estimate_recovers_sigma_on_ramp():
    image = np.random.default_rng(0).normal(np.linspace(50, 200, 320), 5, (240, 320))
    assert estimate_noise_sigma(image.round().astype(np.uint8)) == pytest.approx(5, rel=0.1)


def test_view_accepts_read_only_image():
    view = make_view(TEXTURE[:240, :320])
    read_only_view = view.copy_without_cache()
    read_only_view.image = np.frombuffer(view.image.tobytes(), np.uint8).reshape(240, 320)
    assert np.array_equal(read_only_view.corners, view.corners)


@pytest.mark.parametrize("image", [np.zeros((8, 8)), np.zeros((8, 8), np.int8), np.zeros((8, 16), np.uint8)[:, ::2]])
def test_kernel_rejects_wrong_type_or_layout(image):
    with pytest.raises(ValueError, match=r"expected 64 items|contiguous"):
        compute_sharpness(image)
