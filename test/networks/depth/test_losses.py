from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from critcam_ros.camera.model import Camera
from critcam_ros.networks.depth.batches import make_batch
from critcam_ros.networks.depth.losses import compute_loss, compute_synthesis_error
from critcam_ros.networks.depth.training_set import build_training_set
from critcam_ros.simulation.sequences import render_sequence

from support.rendered_depths import compute_true_depths, make_posed_images

CAMERAS = {
    "pinhole": Camera.from_fov(192, 144, 70),
    "distorted": replace(Camera.from_fov(192, 144, 80), distortion=(-0.25, 0.07, 0, 0)),
    "fisheye": Camera.from_fov(192, 144, 150),
}


@pytest.fixture(scope="module", params=CAMERAS)
def batch_and_log_depths(request):
    sequence = render_sequence("nadir", 2, frames=3, camera=CAMERAS[request.param], speed=0.1, texture="leaves")
    training_set = build_training_set(make_posed_images(sequence))
    batch = make_batch(training_set, np.array([1]), torch.device("cpu"))
    depths = np.nan_to_num(compute_true_depths(sequence, 1) / sequence.truth.depths[1], nan=1).clip(0.01)
    log_depths = cv2.resize(np.log(depths), tuple(batch.greys.shape[:1:-1]))
    return batch, torch.from_numpy(log_depths).float()[None, None]


def test_synthesis_error_is_lowest_at_true_depths(batch_and_log_depths):
    batch, log_depths = batch_and_log_depths
    errors = [compute_synthesis_error(log_depths + offset, batch) for offset in (-0.3, 0, 0.3)]
    assert errors[1] < 0.7 * min(errors[0], errors[2])


def test_loss_ignores_scale_of_prediction(batch_and_log_depths):
    batch, log_depths = batch_and_log_depths
    assert compute_loss(log_depths + 2, batch).item() == pytest.approx(compute_loss(log_depths, batch).item(), rel=1e-3)


@pytest.mark.parametrize("cause", ["masked", "image_fixed"])
def test_synthesis_error_has_no_gradient_on_excluded_pixels(batch_and_log_depths, cause):
    batch, log_depths = batch_and_log_depths
    is_left = torch.arange(log_depths.shape[3]) < 32
    if cause == "masked":
        batch = batch._replace(static_masks=batch.static_masks & ~is_left)
    else:
        batch = batch._replace(unwarped_greys=torch.where(is_left, batch.greys, batch.unwarped_greys))
    log_depths = log_depths.clone().requires_grad_()
    compute_synthesis_error(log_depths, batch).backward()
    assert not log_depths.grad[..., is_left].any()
    assert log_depths.grad[..., ~is_left].any()
