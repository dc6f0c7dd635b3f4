"""A sequence of frames with ground truth: the input of training, evaluation and characterization."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.ground_truth.poses import GroundTruth, LabelledPair
from critcam_ros.pipelines.pairs import iterate_pairs

DEFAULT_PAIR_COUNT = 60  # sampled per label, if no pairs are listed
Image = TypeVar("Image")
Features = TypeVar("Features")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class LabelledSequence:
    """`camera` is the intrinsics given to the gate, which may be wrong or None; `truth.camera` is the true one."""

    name: str
    scene: str
    camera: Camera | None
    stamps_ns: Sequence[int]
    truth: GroundTruth
    frames: Callable[[], Iterator[np.ndarray]]  # uint8 grey images; each call starts at the first frame
    is_video: bool = True
    listed_pairs: Sequence[LabelledPair] | None = None

    def __len__(self) -> int:
        return len(self.stamps_ns)

    @cached_property
    def pairs(self) -> Sequence[LabelledPair]:
        """The listed pairs, or else sampled ones."""
        return self.truth.sample_pairs(DEFAULT_PAIR_COUNT) if self.listed_pairs is None else self.listed_pairs

    @property
    def is_panorama(self) -> bool:
        """Whether the sequence is a pure rotation without measured poses."""
        return bool(np.isnan(self.truth.orientations).all())


def compare_pairs(
    read_frames: Callable[[], Iterator[Image]],
    pairs: Sequence[Sequence],
    extract_features: Callable[[Image], Features],
    compare: Callable[[Features, Features], Result],
) -> list[Result]:
    """Return the result of `compare` for each of `pairs`, in order. Features are extracted once per image.

    The first two elements of a pair are its frame indices.
    """
    index_pairs = [(pair[0], pair[1]) for pair in pairs]
    results = {
        pair: compare(first, second)
        for pair, first, second in iterate_pairs(read_frames, index_pairs, extract_features)
    }
    return [results[pair] for pair in index_pairs]
