"""The exact depths and poses of a rendered sequence, in the forms that the networks take."""

import cv2
import numpy as np

from critcam_ros.networks.depth.posed_images import PosedImage


def compute_true_depths(sequence, frame_index):
    """Return the (height, width) depths along the optical axis; NaN for the sky."""
    camera = sequence.truth.camera
    pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
    return sequence.truth.compute_points(frame_index, pixels)[:, 2].reshape(camera.height, camera.width)


def make_posed_images(sequence):
    """Return the frames with their true poses. Frames up to two apart are neighbours."""
    truth = sequence.truth
    return [
        PosedImage(
            image=cv2.cvtColor(image, cv2.COLOR_GRAY2BGR),
            camera=truth.camera,
            rotation=truth.orientations[index],
            centre=truth.centres[index],
            median_depth=truth.depths[index],
            static_mask=np.ones(image.shape, bool),
            neighbour_indices=[other for other in range(len(sequence)) if 0 < abs(other - index) <= 2],
        )
        for index, image in enumerate(sequence.frames())
    ]
