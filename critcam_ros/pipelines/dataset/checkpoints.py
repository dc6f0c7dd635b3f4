"""The results of the finished stages, in a hidden directory of the output, from which an interrupted job resumes."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.export.output_files import create_outputs
from critcam_ros.export.run_directory import require_empty_directory, write_atomically
from critcam_ros.io.gps import GpsFix
from critcam_ros.pipelines.dataset.refinement import Solution
from critcam_ros.pipelines.dataset.scan import FrameMotion, Scan, ScannedFrame
from critcam_ros.pipelines.dataset.tracks import Observations, Tracks

FORMAT_VERSION = 2
DIRECTORY_NAME = ".critcam-dataset"


class Checkpoints:
    """The stored stages of one job. Nothing is written before the first stage has finished.

    Args:
        output_directory: A new or empty directory, or that of an interrupted job with the same `job_description`.
        job_description: Everything that the stored results depend on: the inputs and the options.
    """

    def __init__(self, output_directory: Path, job_description: str) -> None:
        self.directory = output_directory / DIRECTORY_NAME
        self._job = json.dumps({"format": FORMAT_VERSION, "job": job_description}).encode()
        job_path = self.directory / "job.json"
        if not job_path.is_file():
            if not (self.directory.is_dir() and list(output_directory.iterdir()) == [self.directory]):
                require_empty_directory(output_directory)  # a job that is killed at once leaves `directory` alone
        elif job_path.read_bytes() != self._job:
            raise InputError(
                f"{output_directory} holds an interrupted job with other inputs or options; "
                "expected the same command, or a new directory"
            )

    def load_scan(self, compute: Callable[[], Scan]) -> Scan:
        """Return the stored scan, after computing and storing it if there is none."""
        path = self.directory / "scan.json"
        if path.exists():
            values = json.loads(path.read_bytes())
            return Scan(**values | {"frames": {int(key): _parse_frame(row) for key, row in values["frames"].items()}})
        scan = compute()
        if not scan.rejection:
            self._write(path, json.dumps(asdict(scan), default=np.ndarray.tolist).encode())
        return scan

    def load_tracks(self, name: str, compute: Callable[[], Tracks]) -> Tracks:
        """Return the tracks that are stored under `name`, after computing and storing them if there are none."""
        path = self.directory / f"{name}.npz"
        if path.exists():
            with np.load(path) as arrays:
                frames = arrays["frames"].tolist()
                return {frame: Observations(arrays[f"ids_{frame}"], arrays[f"pixels_{frame}"]) for frame in frames}
        tracks = compute()
        named = {f"{key}_{frame}": array for frame, entry in tracks.items() for key, array in entry._asdict().items()}
        buffer = BytesIO()
        np.savez(buffer, frames=list(tracks), **named)
        self._write(path, buffer.getvalue())
        return tracks

    def read_solution(self, name: str) -> Solution | None:
        """Return the solution that is stored under `name`, if any."""
        path = self.directory / f"{name}.json"
        if not path.exists():
            return None
        values = json.loads(path.read_bytes())
        cameras = {row["camera_id"]: pycolmap.Camera(**row) for row in values["cameras"]}
        return Solution(
            {int(frame): pycolmap.Rigid3d(np.array(matrix)) for frame, matrix in values["poses"].items()},
            {int(frame): cameras[camera_id] for frame, camera_id in values["camera_ids"].items()},
            values["readout_ratio"],
        )

    def write_solution(self, name: str, solution: Solution) -> None:
        """Store a solution under `name`."""
        cameras = {camera.camera_id: camera for camera in solution.cameras.values()}.values()
        values = {
            "poses": {frame: pose.matrix() for frame, pose in solution.poses.items()},
            "readout_ratio": solution.readout_ratio,
            "camera_ids": {frame: camera.camera_id for frame, camera in solution.cameras.items()},
            "cameras": [camera.todict() | {"model": camera.model_name} for camera in cameras],
        }
        self._write(self.directory / f"{name}.json", json.dumps(values, default=np.ndarray.tolist).encode())

    @contextmanager
    def create_outputs(self) -> Iterator[Path]:
        """Yield a staging directory. If the block succeeds, its files become the outputs and the stages are deleted."""
        self._create_directory()
        for stale_directory in self.directory.parent.glob(".critcam-partial-*"):  # of a job that was killed
            shutil.rmtree(stale_directory)
        with create_outputs(self.directory.parent) as staging_directory:
            yield staging_directory
        shutil.rmtree(self.directory)

    def _create_directory(self) -> None:
        job_path = self.directory / "job.json"
        if not job_path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            write_atomically(self.directory, job_path.name, self._job, durable=True)

    def _write(self, path: Path, content: bytes) -> None:
        self._create_directory()
        write_atomically(self.directory, path.name, content, durable=True)


def _parse_frame(row: dict[str, Any]) -> ScannedFrame:
    motion = row["motion"] | {name: np.array(row["motion"][name]) for name in ("homography", "rotation")}
    row["motion"] = FrameMotion(**motion)
    row["camera"] = Camera(**row["camera"])
    row["fix"] = row["fix"] and GpsFix(**row["fix"])
    return ScannedFrame(**row)
