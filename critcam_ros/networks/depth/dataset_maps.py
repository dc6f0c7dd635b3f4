"""`critcam dataset --depth`: a depth map for each image of a reconstruction, at the scale of its points."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy import sparse

from critcam_ros.errors import InputError
from critcam_ros.export.dataset.result import DatasetImage, DatasetResult, DepthFiles
from critcam_ros.frontend.working_image import get_working_size
from critcam_ros.io.pixels import CompressedPicture
from critcam_ros.networks.depth.network import DepthNetwork
from critcam_ros.networks.depth.posed_images import PosedImage, resize_to_bgr
from critcam_ros.networks.depth.prediction import PREVIEW_SUFFIX, predict_depths, write_depth_files
from critcam_ros.networks.depth.training import train_new_network
from critcam_ros.networks.depth.training_set import ANCHOR_SIGMA_FLOOR, build_training_set
from critcam_ros.networks.depth.validity import find_confirmed_pixels, find_sky_pixels
from critcam_ros.networks.devices import select_device
from critcam_ros.pipelines.progress import show_progress

DEPTH_DIRECTORY_NAME = "depths"
FILE_DEPTH_UNIT = 0.001  # in the unit of the model; nerfstudio reads `depth_file_path` as millimetres
STEPS_PER_IMAGE = 25
MAX_STEP_COUNT = 4000
NEIGHBOUR_COUNT = 6
MIN_POINT_COUNT = 10  # an image with fewer points has no reliable scale, and gets a map without valid pixels
NETWORK_LOG_SIGMA = 0.15  # the error of a predicted log depth
OUTLIER_LOG_RESIDUAL = 0.3  # an anchor this far from the prediction has a quarter of its information
_logger = logging.getLogger(__name__)


def write_dataset_depths(directory: Path, result: DatasetResult) -> dict[int, DepthFiles]:
    """A `DepthEstimator`: train a network on the dataset's own images, and write a map of each into depths/.

    A map has the image's size and FILE_DEPTH_UNIT; 0 marks an invalid pixel. If no network can be trained,
    a warning is logged and no map is written, as the dataset is of use without them.
    """
    images = load_posed_images(directory, result)
    try:
        training_set = build_training_set(images)
    except InputError as error:
        _logger.warning("no depth maps were written: %s", error)
        return {}
    network = train_new_network(training_set, min(STEPS_PER_IMAGE * len(images), MAX_STEP_COUNT), select_device())
    depth_maps = [predict_scaled_depths(network, image) for image in images]
    for row, index in enumerate(training_set.target_indices):
        anchor_depths = images[index].median_depth * np.exp(training_set.anchor_log_depths[row])
        depth_maps[index] = correct_depths(depth_maps[index], anchor_depths, training_set.anchor_weights[row])
    files = {}
    for index, dataset_image in enumerate(show_progress(result.images, "writing depth maps", unit="frame")):
        is_valid = find_confirmed_pixels(images, depth_maps, index) & ~find_sky_pixels(images[index])
        size = dataset_image.camera.width, dataset_image.camera.height
        is_valid = cv2.resize((is_valid & images[index].static_mask).astype(np.float32), size) > 0.5
        name = f"{DEPTH_DIRECTORY_NAME}/{Path(dataset_image.file).stem}"
        write_depth_files(directory, name, cv2.resize(depth_maps[index] / FILE_DEPTH_UNIT, size) * is_valid)
        files[dataset_image.frame] = DepthFiles(f"{name}.npy", f"{name}{PREVIEW_SUFFIX}")
    return files


def load_posed_images(directory: Path, result: DatasetResult) -> list[PosedImage]:
    """Return the images of `result`, whose files are in `directory`, at the working size."""
    posed_images = []
    for image, neighbour_indices in zip(result.images, _find_covisible_images(result.images), strict=True):
        size = get_working_size(image.camera.width, image.camera.height)
        pixels, mask = (
            resize_to_bgr(CompressedPicture((directory / file).read_bytes()).decode(), size)
            for file in (image.file, image.mask_file)
        )
        points = (result.points[image.point_indices] - image.centre) @ image.orientation
        points = points[points[:, 2] > 0]
        posed_images.append(
            PosedImage(
                image=pixels,
                camera=image.camera.stretched(*size),
                rotation=image.orientation,
                centre=image.centre,
                median_depth=float(np.median(points[:, 2])) if len(points) else 1.0,
                static_mask=mask[..., 0] == 255,
                neighbour_indices=neighbour_indices if len(points) >= MIN_POINT_COUNT else (),
                points=points,
            )
        )
    return posed_images


def predict_scaled_depths(network: DepthNetwork, image: PosedImage) -> np.ndarray:
    """Return the (height, width) depths at the scale of `image.points`; all 0 for under MIN_POINT_COUNT of them."""
    depths = predict_depths(network, image.image)
    if len(image.points) < MIN_POINT_COUNT:
        return np.zeros_like(depths)
    pixels = image.camera.project(image.points).astype(np.float32)
    predicted = cv2.remap(depths, pixels[None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]
    return depths * float(np.median(image.points[:, 2] / predicted))


def correct_depths(depths: np.ndarray, anchor_depths: np.ndarray, anchor_weights: np.ndarray) -> np.ndarray:
    """Return positive (height, width) `depths`, moved towards the triangulated ones where those are precise.

    `anchor_depths` has the same unit. It and `anchor_weights` have any one size, and weights as in a TrainingSet.
    """
    residuals = np.log(anchor_depths / cv2.resize(depths, anchor_depths.shape[::-1], interpolation=cv2.INTER_AREA))
    information = (anchor_weights / ANCHOR_SIGMA_FLOOR / (1 + (residuals / OUTLIER_LOG_RESIDUAL) ** 2)) ** 2
    weighted_sum, information_sum = (
        cv2.GaussianBlur(values, (3, 3), 0) for values in (information * residuals, information)
    )
    corrections = weighted_sum / (information_sum + NETWORK_LOG_SIGMA**-2)
    return depths * cv2.resize(np.exp(corrections), depths.shape[::-1])


def _find_covisible_images(images: Sequence[DatasetImage]) -> list[list[int]]:
    """Return for each image the indices of up to NEIGHBOUR_COUNT others that share the most points with it."""
    point_indices = np.concatenate([image.point_indices for image in images])
    image_indices = np.repeat(np.arange(len(images)), [len(image.point_indices) for image in images])
    visibility = sparse.csr_matrix((np.ones(len(point_indices)), (image_indices, point_indices)))
    visibility.resize(len(images), visibility.shape[1])
    neighbours = []
    for index, row in enumerate(visibility @ visibility.T):
        ranked_indices = row.indices[np.argsort(-row.data, kind="stable")]
        neighbours.append(ranked_indices[ranked_indices != index][:NEIGHBOUR_COUNT].tolist())
    return neighbours
