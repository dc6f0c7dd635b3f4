"""Labelled directories, which hold frames, calibration and ground truth in the layout of docs/evaluation.md."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.association import GroundTruthOptions, associate_ground_truth
from critcam_ros.ground_truth.poses import Label, LabelledPair
from critcam_ros.ground_truth.recording import Recording
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.io.pair_files import MAX_PAIR_FILE_MIB, read_pairs
from critcam_ros.io.sources import open_source
from critcam_ros.text_files import prefix_errors, read_text


def open_sequence(directory: str | Path, scenes: str | Path | None = None) -> LabelledSequence:
    """Return the sequence in a labelled directory. `scenes` is a YAML file of `scene: [name patterns]`."""
    return open_labelled_directory(Path(directory), scenes).sequence


def open_sequences(directories: Iterable[str | Path], scenes: str | Path | None = None) -> list[LabelledSequence]:
    """Return the sequences in `directories`, each a labelled directory or the parent of several."""
    return [
        open_sequence(path, scenes)
        for directory in directories
        for path in find_labelled_directories(Path(directory), required=True)
    ]


def is_labelled_directory(path: Path) -> bool:
    """Return whether `path` holds the two files that every labelled directory has."""
    return (path / "times.txt").is_file() and (path / "camera.yaml").is_file()


def find_labelled_directories(directory: Path, required: bool = False) -> list[Path]:
    """Return `directory` itself if it is labelled, or else its labelled subdirectories."""
    if is_labelled_directory(directory):
        return [directory]
    subdirectories = sorted(filter(is_labelled_directory, directory.glob("*")))
    if required and not subdirectories:
        raise InputError(f"{directory} is not a labelled directory and holds none; expected times.txt and camera.yaml")
    return subdirectories


def open_labelled_directory(directory: Path, scenes: str | Path | None = None) -> Recording:
    """Return the recording in a labelled directory. `scenes` is a YAML file of `scene: [name patterns]`."""
    videos = [path for path in directory.glob("video.*") if path.suffix.lower() != ".srt"]
    source = open_source(min(videos, default=directory / "images"), directory / "camera.yaml", order_by_name=True)
    pairs_file = directory / "pairs.csv"
    poses_file = directory / "groundtruth.txt"
    depth_file = directory / "scene_depth.txt"
    pairs = _read_labelled_pairs(pairs_file) if pairs_file.exists() else None
    is_panorama = not poses_file.exists() and {label for _, _, label in pairs or ()} == {Label.CRITICAL}
    options = GroundTruthOptions(
        truth=str(poses_file),
        camera_offset="0 0 0 0 0 0 1",  # the poses are those of the optical frame
        times=str(directory / "times.txt"),
        depth=str(depth_file) if depth_file.exists() else None,
    )
    recording = associate_ground_truth(directory, source, options, scenes, pairs, is_panorama)
    stamp_count = len(recording.sequence)
    if pairs and (max_index := max(max(first, second) for first, second, _ in pairs)) >= stamp_count:
        raise InputError(f"{pairs_file}: names frame {max_index}, but times.txt has {stamp_count} stamps")
    return recording


def _read_labelled_pairs(path: Path) -> list[LabelledPair]:
    pairs = read_pairs(path)
    with prefix_errors(path):
        labels = re.findall(r"^[^#\n]*?\b(good|critical)\b", read_text(path, MAX_PAIR_FILE_MIB).lower(), re.MULTILINE)
        if len(labels) != len(pairs):
            raise InputError(f"has {len(pairs)} pairs but {len(labels)} labels; expected `good` or `critical` per row")
    return [(*pair, Label(label)) for pair, label in zip(pairs, labels, strict=True)]
