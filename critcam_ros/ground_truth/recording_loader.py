"""Find and open the recordings that `evaluate`, `characterize` and `tune` take as inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.association import GroundTruthOptions, associate_ground_truth
from critcam_ros.ground_truth.labelled_directory import (
    find_labelled_directories,
    is_labelled_directory,
    open_labelled_directory,
)
from critcam_ros.ground_truth.number_tables import read_stamps
from critcam_ros.ground_truth.recording import Recording
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.parallel import Workers, map_parallel
from critcam_ros.text_files import prefix_errors


def find_recordings(inputs: Iterable[Path]) -> list[Path]:
    """Return one path per recording: `inputs`, with each parent of labelled directories replaced by them."""
    paths = [path for input_path in inputs for path in find_labelled_directories(input_path) or [input_path]]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
    return paths


@dataclass(frozen=True)
class RecordingLoader:
    """Opens recordings. `open_source` and `options` apply to those that are not labelled directories."""

    open_source: Callable[[list[Path]], Source]
    options: GroundTruthOptions
    scenes: Path | None = None  # a YAML file of `scene: [name patterns]`

    def open_recording(self, path: Path) -> Recording:
        """Return the recording in a labelled directory, a bag, a video or an image directory."""
        if is_labelled_directory(path):
            return open_labelled_directory(path, self.scenes)
        options = self.options.expand_placeholders(path)
        source = self.open_source([path])
        # A file of stamps that belongs to another recording would go unnoticed by a caller that reads only a clip.
        if options.times:
            stamp_count = len(read_stamps(options.times))
            if (frame_count := sum(1 for _ in source)) != stamp_count:
                raise InputError(
                    f"{options.times} has {stamp_count} stamps; expected {frame_count}, one for each frame"
                )
        recording = associate_ground_truth(path, source, options, self.scenes)
        sequence = recording.sequence
        pairs = sequence.truth.sample_pairs(options.pairs, options.seed)
        return replace(recording, sequence=replace(sequence, listed_pairs=pairs))

    def open_recordings(self, paths: Iterable[Path], workers: Workers | None = None) -> list[Recording]:
        """Return the recordings at `paths`, in order. An InputError names the recording."""

        def open_with_error_prefix(path: Path) -> Recording:
            with prefix_errors(path.name):
                return self.open_recording(path)

        return map_parallel(open_with_error_prefix, paths, "reading", workers)
