"""A rendered sequence as the result of `critcam dataset`, with exact poses and points."""

import cv2
import numpy as np

from critcam_ros.export.dataset.result import DatasetImage, DatasetResult
from critcam_ros.export.report.assessment import Grade


def write_exact_dataset(sequence, directory, corner_count=60):
    """Write the images and white masks. Each frame's corners become points, observed wherever they are visible."""
    truth = sequence.truth
    frames = list(sequence.frames())
    point_sets = []
    for index, image in enumerate(frames):
        corners = cv2.goodFeaturesToTrack(image, corner_count, 0.01, 8).reshape(-1, 2)
        point_sets.append(truth.compute_points(index, corners) @ truth.orientations[index].T + truth.centres[index])
    points = np.concatenate(point_sets)
    points = points[np.isfinite(points[:, 0])]
    images = []
    for index, image in enumerate(frames):
        cv2.imwrite(str(directory / f"{index}.png"), image)
        cv2.imwrite(str(directory / f"{index}.mask.png"), np.full_like(image, 255))
        local_points = (points - truth.centres[index]) @ truth.orientations[index]
        pixels = truth.camera.project(local_points)
        is_inside = ((pixels >= 0) & (pixels <= np.array(image.shape[::-1]) - 1)).all(axis=1)
        is_unoccluded = np.abs(truth.compute_points(index, pixels[is_inside])[:, 2] - local_points[is_inside, 2]) < 0.05
        point_indices = np.flatnonzero(is_inside)[is_unoccluded]
        files = f"{index}.png", f"{index}.mask.png"
        pose = truth.orientations[index], truth.centres[index]
        images.append(DatasetImage(index, 0, *files, "", truth.camera, *pose, pixels[point_indices], point_indices))
    return DatasetResult(sequence.name, Grade.GOOD, "", images=images, points=points)
