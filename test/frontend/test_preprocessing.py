import cv2
import numpy as np
import pytest

from critcam_ros import Gate, GateConfig, InputError
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.frontend.working_image import get_working_size, make_working_image
from critcam_ros.simulation.textures import make_texture

TEXTURE = make_texture("leaves", 512, 0)
IMAGE = TEXTURE[136:376, 96:416]


def test_view_has_no_corner_in_masked_region():
    mask = np.full((480, 640), 255, np.uint8)
    mask[:, :320] = 0
    assert make_view(IMAGE, mask=mask).corners[:, 0].min() > 160


def test_make_view_resizes_mask_like_gate(tmp_path):
    mask = np.full((480, 640), 255, np.uint8)
    mask[:, 100:300:8] = 0  # lines that cover half of a working pixel
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    gate = Gate(config=GateConfig(mask=str(tmp_path / "mask.png")))
    gate.process(IMAGE, 0.0)
    gate_view = gate.keyframes[0].view
    view = make_view(IMAGE, mask=mask)
    assert np.array_equal(view.mask, gate_view.mask)
    assert np.array_equal(view.corners, gate_view.corners)
    assert not view.mask[:, 50:150:4].any()


@pytest.mark.parametrize("size", [(240, 180), (640, 480), (752, 480), (1280, 720), (1920, 1080)])
def test_working_image_is_independent_of_bit_depth_channels_and_memory_layout(size):
    grey = cv2.resize(TEXTURE, size)
    expected = make_working_image(grey)
    assert expected.shape[::-1] == get_working_size(*size)
    assert not np.shares_memory(expected, grey)
    variants = [
        *(grey.astype(np.uint16) * gain for gain in (4, 16, 257)),
        np.pad(grey, ((0, 0), (0, 7)))[:, :-7],
        grey[..., None],
        np.dstack([grey] * 3),
        np.dstack([grey] * 4),
        np.asfortranarray(grey),
    ]
    for image in variants:
        assert np.array_equal(make_working_image(image), expected)
    assert get_working_size(*expected.shape[::-1]) == expected.shape[::-1]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "uint8 or uint16 array, not <class 'NoneType'>"),
        (np.zeros((0, 0), np.uint8), "is 0x0: sides must be 32 to 32768"),
        (np.zeros((99, 99)), "uint8 or uint16 array, not float64"),
        (np.zeros((99, 99, 2), np.uint8), r"grey, BGR or BGRA, not an array of shape \(99, 99, 2\)"),
        (np.zeros((40, 999), np.uint8), "is 999x40: .* factor of 16"),
    ],
)
def test_make_working_image_rejects_invalid_array_in_one_line(image, message):
    with pytest.raises(InputError, match=rf"\Athe image .*{message}.*\Z"):
        make_working_image(image)


@pytest.mark.parametrize("size", [(1280, 720), (1440, 1080), (1920, 1080), (2704, 1520)])
def test_working_image_keeps_position_of_sinusoid(size):
    def render(width, height):
        x, y = ((np.arange(length) + 0.5) / length for length in (width, height))
        return 128 + 60 * np.sin(90 * x) + 60 * np.sin(50 * y)[:, None]

    working_image = make_working_image(render(*size).round().astype(np.uint8))
    # The slope reaches 17 grey levels per working pixel.
    assert (working_image - render(*get_working_size(*size))).std() < 0.6


def test_working_image_attenuates_noise_and_includes_every_channel():
    image = np.random.default_rng(0).normal((40, 100, 200), 9, (720, 1280, 3)).round().astype(np.uint8)
    working_image = make_working_image(image)
    assert working_image.mean() == pytest.approx((40 + 2 * 100 + 200) / 4, abs=0.5)
    assert working_image.std() < 9 / 3
