"""The arrays that the depth network trains on, and augmented batches of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

SOURCE_COUNT = 2
MAX_LOG_ZOOM = 0.4
MAX_ROLL_RAD = 0.07
MAX_OVERHANG = 0.12  # of a crop beyond the image, in half image sides
MAX_LOG_GAIN = 0.25
GREY_FRACTION = 0.2  # of the inputs; pose scoring predicts from the grey views of the graph


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """n images, of which m are targets that have source views. Maps have the network's output size, (height, width).

    A projection table maps the stereographic coordinates (x, y) / (z + |xyz|) of a point, divided by the table's
    extent, to its image coordinates. Both run from -1 to 1. The loss thus supports every camera model.
    """

    images: np.ndarray  # (n, 3, 2 * height, 2 * width) uint8 RGB
    rays: np.ndarray  # (n, 2, height, width) float32: x and y of each pixel's point at depth 1
    projection_tables: np.ndarray  # (n, 2, size, size) float32
    table_extents: np.ndarray  # (n,) float32
    target_indices: np.ndarray  # (m,) into the images
    source_indices: np.ndarray  # (m, SOURCE_COUNT) into the images
    transforms: np.ndarray  # (m, SOURCE_COUNT, 3, 4) float32 [R | t], target to source, in the target's median depths
    anchor_log_depths: np.ndarray  # (m, height, width) float32, in the same unit
    anchor_weights: np.ndarray  # (m, height, width) float32; 0 where no point is triangulated
    static_masks: np.ndarray  # (m, height, width) bool

    @property
    def input_size(self) -> tuple[int, int]:
        """The (width, height) of the images."""
        return self.images.shape[3], self.images.shape[2]


class Batch(NamedTuple):
    """b targets, as (b, channels, height, width) maps, and their b * SOURCE_COUNT uncropped sources."""

    inputs: torch.Tensor  # RGB from 0 to 1 at twice that size, after colour augmentation
    greys: torch.Tensor
    rays: torch.Tensor
    anchor_log_depths: torch.Tensor
    anchor_weights: torch.Tensor
    static_masks: torch.Tensor
    unwarped_greys: torch.Tensor  # (b, SOURCE_COUNT, height, width): the sources under the target's crop
    source_greys: torch.Tensor
    projection_tables: torch.Tensor
    table_extents: torch.Tensor
    transforms: torch.Tensor


def make_batch(
    training_set: TrainingSet, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None = None
) -> Batch:
    """Return the targets at the (b,) `rows` of `target_indices`. With `rng`, each gets a random crop and colour."""

    def to_tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(device).float()

    targets = training_set.target_indices[rows]
    sources = training_set.source_indices[rows]
    source_greys = _halve_to_grey(to_tensor(training_set.images[sources.ravel()])) / 255
    weights = training_set.anchor_weights[rows]
    supervision = np.stack(
        [training_set.anchor_log_depths[rows] * weights, weights, training_set.static_masks[rows]], 1
    )
    images = to_tensor(training_set.images[targets]) / 255
    unwarped_greys = source_greys.view(*sources.shape, *source_greys.shape[2:])
    maps = torch.cat([to_tensor(supervision), to_tensor(training_set.rays[targets]), unwarped_greys], dim=1)
    if rng:
        crops = to_tensor(_sample_crops(len(rows), training_set.input_size, rng))
        images = _crop_maps(images, crops)
        maps = _crop_maps(maps, crops)  # beyond the image, the weights and the masks are 0
    weighted_log_depths, anchor_weights, static_masks, rays, unwarped_greys = maps.split([1, 1, 1, 2, SOURCE_COUNT], 1)
    inputs = images
    if rng:
        log_gains = MAX_LOG_GAIN * (rng.uniform(-1, 1, (len(rows), 1)) + rng.uniform(-0.2, 0.2, (len(rows), 3)))
        inputs = (images * to_tensor(np.exp(log_gains))[..., None, None]).clamp_(max=1)
        is_grey = to_tensor(rng.random((len(rows), 1, 1, 1)) < GREY_FRACTION)
        inputs = inputs.lerp(inputs.mean(dim=1, keepdim=True), is_grey)
    return Batch(
        inputs=inputs,
        greys=_halve_to_grey(images),
        rays=rays,
        anchor_log_depths=weighted_log_depths / anchor_weights.clamp(min=1e-6),
        anchor_weights=anchor_weights,
        static_masks=static_masks > 0.99,
        unwarped_greys=unwarped_greys,
        source_greys=source_greys,
        projection_tables=to_tensor(training_set.projection_tables[sources.ravel()]),
        table_extents=to_tensor(training_set.table_extents[sources.ravel()]),
        transforms=to_tensor(training_set.transforms[rows]),
    )


def _halve_to_grey(images: torch.Tensor) -> torch.Tensor:
    return functional.avg_pool2d(images.mean(dim=1, keepdim=True), 2)


def _crop_maps(maps: torch.Tensor, crops: torch.Tensor) -> torch.Tensor:
    grid = functional.affine_grid(crops, list(maps.shape), align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)


def _sample_crops(count: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return (count, 2, 3) affine maps from a crop's coordinates to the image's, both from -1 to 1."""
    strengths = rng.random(count)  # weak augmentations keep the uncropped image within the distribution
    scales = np.exp(-MAX_LOG_ZOOM * strengths * rng.uniform(-0.3, 1.7, count))
    rolls_rad = MAX_ROLL_RAD * strengths * rng.uniform(-2, 2, count)
    x, y = rng.uniform(-1, 1, (2, count)) * (np.abs(1 - scales) + 2 * MAX_OVERHANG * strengths)
    cosines = scales * np.cos(rolls_rad)
    sines = scales * np.sin(rolls_rad)
    aspect_ratio = size[0] / size[1]
    return np.array([[cosines, -sines / aspect_ratio, x], [sines * aspect_ratio, cosines, y]]).transpose(2, 0, 1)
