"""Unchanged copies of all bands of the saved multispectral captures, which OpenDroneMap groups by their tags."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from critcam_ros.export.output_files import create_outputs
from critcam_ros.io.frames import Frame


def copy_band_files(frames: Iterable[Frame], run_directory: Path) -> None:
    """Copy the band files of `frames` to `run_directory`/bands, under their paths relative to the input."""
    with create_outputs(run_directory) as staging_directory:
        for frame in frames:
            for name, source_path in frame.band_paths.items():
                target_path = staging_directory / "bands" / name
                target_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source_path, target_path)
