"""Save rendered sequences as labelled directories."""

import cv2
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

EPOCH_S = 1_700_000_000


def make_tum_rows(sequence, start_s=EPOCH_S):
    truth = sequence.truth
    times = np.array(sequence.stamps_ns) / 1e9 + start_s
    return np.column_stack([times, truth.centres, Rotation.from_matrix(truth.orientations).as_quat()])


def save_labelled_directory(sequence, directory):
    (directory / "images").mkdir(parents=True)
    for index, image in enumerate(sequence.frames()):
        cv2.imwrite(str(directory / "images" / f"{index}.png"), image)
    camera = sequence.camera
    calibration = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": {"rows": 3, "cols": 3, "data": camera.matrix.ravel().tolist()},
        "distortion_model": "plumb_bob",
        "distortion_coefficients": {"rows": 1, "cols": 5, "data": [0.0] * 5},
    }
    (directory / "camera.yaml").write_text(yaml.safe_dump(calibration))
    rows = make_tum_rows(sequence)
    np.savetxt(directory / "times.txt", rows[:, 0], "%.6f")
    np.savetxt(directory / "groundtruth.txt", rows, "%.6f", header="timestamp tx ty tz qx qy qz qw")
    np.savetxt(directory / "scene_depth.txt", np.column_stack([rows[:, 0], sequence.truth.depths]), "%.6f")
    return directory
