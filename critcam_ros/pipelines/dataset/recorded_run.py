"""A run directory as an input: its saved keyframes, with their recorded stamps, cameras, GPS fixes and poses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.export.lenses import unify_cameras
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import CompressedPicture
from critcam_ros.io.sources import Source


class RunReader:
    """Reads the keyframes of one or more runs, in turn."""

    def __init__(self, directories: Sequence[Path]) -> None:
        runs = [RunDirectory(directory) for directory in directories]
        self._rows = {
            f"{index + 1}/" * (len(runs) > 1) + row.file: (run, row)
            for index, run in enumerate(runs)
            for row in run.read_saved_frames()
        }
        self.frame_count: int | None = len(self._rows)
        # The odometry frames of several runs are unrelated.
        self.positions = {
            name: row.pose.position for name, (run, row) in self._rows.items() if row.pose and run is runs[0]
        }

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        cameras = unify_cameras({index: row.camera for index, (_, row) in enumerate(self._rows.values()) if row.camera})
        for index, (name, (run, row)) in enumerate(self._rows.items()):
            camera = cameras.get(index)
            try:
                image = CompressedPicture(run.get_image_path(row).read_bytes())
            except InputError as error:
                yield Frame(row.stamp_ns, None, name=name, error=str(error))
            else:
                yield Frame(row.stamp_ns, image, camera if camera and camera.source != "guess" else None, row.fix, name)


def is_run_directory(path: Path) -> bool:
    """Return whether replay or the node wrote this directory."""
    return (path / "run.json").is_file() and (path / "keyframes").is_dir()


def attach_runs(source: Source, directories: Sequence[Path]) -> Source:
    """Return `source`, which was opened on the runs' keyframes/, with the runs' tables as its metadata."""
    return replace(source, name=directories[0].resolve().name, reader=RunReader(directories))


def get_recorded_position(source: Source, frame: Frame) -> Sequence[float] | None:
    """Return the odometry's position that a run has recorded with this frame, if any."""
    return source.reader.positions.get(frame.name) if isinstance(source.reader, RunReader) else None
