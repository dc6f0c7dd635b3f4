"""The inputs of one benchmark run. Each sequence is decoded once, and shared by the sections."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.page import format_cell
from critcam_ros import Camera, Decision, Gate, GateConfig
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.config.parameter_files import load_config
from critcam_ros.ground_truth.labelled_directory import find_labelled_directories, open_sequence
from critcam_ros.ground_truth.poses import Label
from critcam_ros.ground_truth.sequence import DEFAULT_PAIR_COUNT, LabelledSequence
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.training_set import resize_to_working_size

from support.labelled_directories import save_labelled_directory

SCENES_FILE = Path(__file__).with_name("scenes.yaml")
RENDER_SEED = 10_000  # the shipped model was trained on lower seeds
QUICK_FRAME_COUNT = 28
QUICK_PAIRS_PER_LABEL = 3
Value = TypeVar("Value")


class SectionSkipped(Exception):
    """The inputs hold nothing that a section can measure."""


@dataclass(frozen=True, eq=False)
class Context:
    inputs: dict[str, Path]  # by option name
    is_quick: bool
    temporary_directory: Path

    def choose(self, full: Value, quick: Value) -> Value:
        """Return `quick` under --quick, else `full`."""
        return quick if self.is_quick else full

    def make_directory(self) -> Path:
        """Return a new empty directory, which is removed at the end of the run."""
        return Path(tempfile.mkdtemp(dir=self.temporary_directory))

    @cached_property
    def sources(self) -> dict[Path, LabelledSequence]:
        """The labelled directories of --data, or of renders, with their lazily decoded full-size sequences."""
        directories = find_labelled_directories(self.inputs.get("data") or self._save_renders(), required=True)
        sequences = {directory: open_sequence(directory, SCENES_FILE) for directory in directories}
        return {path: _truncate_sequence(value) for path, value in sequences.items()} if self.is_quick else sequences

    @cached_property
    def sequences(self) -> list[LabelledSequence]:
        """The sequences of `sources`, held in memory at the gate's working size."""
        return [augmentations.cache_frames(resize_to_working_size(sequence)) for sequence in self.sources.values()]

    @property
    def videos(self) -> list[LabelledSequence]:
        return require_sequences((sequence for sequence in self.sequences if sequence.is_video), "video")

    @property
    def moving_videos(self) -> list[LabelledSequence]:
        return require_sequences(filter(has_translation, self.videos), "video with translation")

    def make_config(self, scene: str, preset: str = "slam", **overrides: object) -> GateConfig:
        """Return the preset with the scene's model from --models, or else with the shipped model."""
        path = self.inputs["models"] / f"{scene}.json" if "models" in self.inputs else None
        return load_config(preset, None, {"model": str(path) if path and path.exists() else "default", **overrides})

    def is_training_scene(self, scene: str) -> bool:
        """Return whether the provenance of the scene's model lists that scene."""
        return scene in load_classifier(self.make_config(scene).model).provenance["scenes"]

    def describe_training(self, scenes: Iterable[str]) -> str:
        """Return sentences that state, for each scene, whether its model was trained on it."""
        scenes = sorted(set(scenes))
        seen_scenes = list(filter(self.is_training_scene, scenes))
        unseen_scenes = [scene for scene in scenes if scene not in seen_scenes]
        return " ".join(
            f"Scenes that the classifier {predicate} in training: {format_cell(', '.join(names) or 'none')}."
            for predicate, names in (("saw", seen_scenes), ("did not see", unseen_scenes))
        )

    def _save_renders(self) -> Path:
        directory = self.make_directory()
        options = {"camera": make_camera(320, 240, 80), "texture": "leaves"}  # not the guessed field of view
        frame_count = self.choose(150, QUICK_FRAME_COUNT)
        renders = {
            motion: render_sequence(motion, RENDER_SEED, frames=frame_count, speed=0.02, **options)
            for motion in self.choose(("hover", "yaw", "sideways", "forward", "nadir", "tour"), ("yaw", "tour"))
        }
        renders["stills"] = render_sequence(
            "orbit", RENDER_SEED, frames=self.choose(20, 4), speed=0.1, rate=1, **options
        )
        for name, sequence in renders.items():
            pairs = sequence.truth.sample_pairs(self.choose(DEFAULT_PAIR_COUNT, QUICK_PAIRS_PER_LABEL))
            rows = "".join(f"{first},{second},{label}\n" for first, second, label in pairs)
            pairs_file = save_labelled_directory(sequence, directory / f"render_{name}") / "pairs.csv"
            pairs_file.write_text(f"first,second,label\n{rows}")
        return directory


def run_gate(
    images: Iterable[np.ndarray], stamps_ns: Iterable[int], camera: Camera | None, config: GateConfig
) -> tuple[Gate, list[Decision]]:
    """Return a closed gate that has processed the images, and its decisions. Its graph holds every keyframe."""
    with closing(Gate(camera, config)) as gate:
        if gate.graph:
            gate.graph.keep_all()
        frames = zip(images, stamps_ns, strict=True)
        return gate, [gate.process(image, stamp_ns=stamp_ns) for image, stamp_ns in frames]


def make_camera(width: int, height: int, fov_deg: float = 70) -> Camera:
    """Return a calibrated pinhole camera for a render."""
    return replace(Camera.from_fov(width, height, fov_deg), source="calibration")


def has_translation(sequence: LabelledSequence) -> bool:
    """Return whether any pair of the sequence has a good baseline."""
    return any(label == Label.GOOD for _, _, label in sequence.pairs)


def get_scenes(sequences: Sequence[LabelledSequence]) -> set[str]:
    return {sequence.scene for sequence in sequences}


def require_sequences(sequences: Iterable[Value], description: str) -> list[Value]:
    """Return the sequences as a list. Raises SectionSkipped if there are none."""
    if not (selected := list(sequences)):
        raise SectionSkipped(f"the input holds no {description}")
    return selected


def _truncate_sequence(sequence: LabelledSequence) -> LabelledSequence:
    sequence = augmentations.slice_frames(sequence, stop=QUICK_FRAME_COUNT if sequence.is_video else 4)
    pairs = sequence.pairs[:QUICK_PAIRS_PER_LABEL] if sequence.is_panorama else None
    return replace(sequence, listed_pairs=pairs or sequence.truth.sample_pairs(QUICK_PAIRS_PER_LABEL))
