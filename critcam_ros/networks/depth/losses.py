"""The self-supervised losses: view synthesis, edge-aware smoothness, and the triangulated anchor points."""

from __future__ import annotations

import torch
from torch.nn import functional

from critcam_ros.networks.depth.batches import SOURCE_COUNT, Batch
from critcam_ros.pose_graph.photometric_kernels import SSIM_C1, SSIM_C2, SSIM_WEIGHT

PHOTOMETRIC_WEIGHT = 1.0
SMOOTHNESS_WEIGHT = 0.05
ANCHOR_WEIGHT = 1.0
EDGE_CONTRAST = 0.05  # an intensity step of this size lowers the smoothness term by a factor of e
SSIM_WINDOW_PX = 4
_INVISIBLE_ERROR = 2.0  # above any photometric error


def compute_loss(log_depths: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the scalar training loss of (b, 1, height, width) predicted log depths."""
    log_depths = align_scale(log_depths, batch)
    anchor_errors = (log_depths - batch.anchor_log_depths).abs()
    return (
        PHOTOMETRIC_WEIGHT * compute_synthesis_error(log_depths, batch)
        + SMOOTHNESS_WEIGHT * _compute_smoothness(log_depths, batch.greys)
        + ANCHOR_WEIGHT * _average_per_image(anchor_errors, batch.anchor_weights).mean()
    )


def align_scale(log_depths: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the log depths, each image's shifted to the scale of its anchor points and so of its poses."""
    return log_depths + _average_per_image(batch.anchor_log_depths - log_depths, batch.anchor_weights)


def compute_synthesis_error(log_depths: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the mean photometric error of the static pixels, each predicted from its best source.

    Where an unwarped source predicts a pixel better, the pixel moves with the camera and gives no gradient.
    """
    predicted, is_visible = warp_sources(log_depths, batch)
    errors = _compute_photometric_errors(predicted, batch.greys)
    errors = torch.where(_pool(is_visible.float()) == 1, errors, _INVISIBLE_ERROR).amin(dim=1, keepdim=True)
    is_valid = (errors < _INVISIBLE_ERROR) & (_pool(batch.static_masks.float()) == 1)
    unwarped_errors = _compute_photometric_errors(batch.unwarped_greys, batch.greys).amin(dim=1, keepdim=True)
    return _average_per_image(torch.minimum(errors, unwarped_errors), is_valid.float()).mean()


def warp_sources(log_depths: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (b, SOURCE_COUNT, height, width) targets as predicted from each source, and their visibility."""
    batch_size, _, height, width = log_depths.shape
    homogeneous_points = torch.cat([batch.rays, torch.ones_like(log_depths), torch.exp(-log_depths)], dim=1)
    points = (batch.transforms.flatten(1, 2) @ homogeneous_points.flatten(2)).view(-1, 3, height, width)
    x, y, z = points.unbind(dim=1)
    scales = 1 / ((z + torch.sqrt(x * x + y * y + z * z)).clamp(min=1e-3) * batch.table_extents[:, None, None])
    table_grid = torch.stack([x * scales, y * scales], dim=3)
    grid = functional.grid_sample(batch.projection_tables, table_grid, padding_mode="border", align_corners=True)
    predicted = functional.grid_sample(
        batch.source_greys, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    shape = batch_size, SOURCE_COUNT, height, width
    return predicted.view(shape), (grid.detach().abs().amax(dim=1) < 1).view(shape)


def _compute_photometric_errors(predicted: torch.Tensor, observed: torch.Tensor) -> torch.Tensor:
    """Return 0.85 (1 - SSIM) / 2 + 0.15 L1 of each window of SSIM_WINDOW_PX."""
    predicted_means = _pool(predicted)
    observed_means = _pool(observed)
    mean_products = predicted_means * observed_means
    squared_mean_sums = predicted_means**2 + observed_means**2
    variance_sums = _pool(predicted * predicted) + _pool(observed * observed) - squared_mean_sums
    covariances = _pool(predicted * observed) - mean_products
    luminance = (2 * mean_products + SSIM_C1) / (squared_mean_sums + SSIM_C1)
    ssim = luminance * (2 * covariances + SSIM_C2) / (variance_sums + SSIM_C2)
    return SSIM_WEIGHT / 2 * (1 - ssim) + (1 - SSIM_WEIGHT) * _pool((predicted - observed).abs())


def _compute_smoothness(log_depths: torch.Tensor, greys: torch.Tensor) -> torch.Tensor:
    terms = [
        (log_depths.diff(dim=axis).abs() * torch.exp(greys.diff(dim=axis).abs() / -EDGE_CONTRAST)).mean()
        for axis in (2, 3)
    ]
    return terms[0] + terms[1]


def _pool(maps: torch.Tensor) -> torch.Tensor:
    """Return the means of disjoint windows. Random crops shift them, and sliding ones would cost 16 times as much."""
    return functional.avg_pool2d(maps, SSIM_WINDOW_PX)


def _average_per_image(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    axes = (1, 2, 3)
    return (values * weights).sum(axes, keepdim=True) / weights.sum(axes, keepdim=True).clamp(min=1e-6)
