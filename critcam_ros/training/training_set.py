"""The classifier's training set: real and rendered sequences, with and without augmentations.

The order of the random draws determines the shipped models.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.frontend.working_image import get_working_size, make_working_image
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.pipelines.parallel import Workers, map_parallel
from critcam_ros.simulation import augmentations
from critcam_ros.training.samples import Sample, collect_pair_samples, collect_stream_samples
from critcam_ros.training.scenarios import (
    apply_random_augmentations,
    render_dominant_object,
    render_handheld,
    render_photos,
    render_scenario,
    render_stabilised_survey,
    render_wide_angle_pan,
)

DEFAULT_RENDER_COUNT = 1440
RENDER_FRAME_COUNT = 24
PAIRS_PER_RENDER_AND_LABEL = 2
AUGMENTED_COPY_COUNT = 4  # per real sequence
PAIRS_PER_AUGMENTED_COPY = 30


def collect_samples(
    sequences: Sequence[LabelledSequence],
    render_count: int = DEFAULT_RENDER_COUNT,
    seed: int = 0,
    workers: Workers | None = None,
) -> list[Sample]:
    """Return the samples of `sequences`, of `render_count` rendered videos and of a quarter as many photo sets."""
    first_seed = 100_000 * (seed + 1)
    jobs: list[Callable[[], list[Sample]]] = [partial(_collect_real_samples, sequence, seed) for sequence in sequences]
    for render, count in (
        (render_scenario, render_count),
        (render_dominant_object, render_count // 4),
        (render_handheld, render_count // 4),
        (render_stabilised_survey, render_count // 16),
        (render_wide_angle_pan, render_count // 48),
    ):
        jobs += [partial(_collect_render_samples, render, first_seed + index) for index in range(count)]
    jobs += [partial(_collect_photo_samples, first_seed + index) for index in range(render_count // 4)]
    return [sample for samples in map_parallel(lambda job: job(), jobs, "samples", workers) for sample in samples]


def exclude_scenes(sequences: Sequence[LabelledSequence], excluded_scenes: Collection[str]) -> list[LabelledSequence]:
    """Return the sequences that are in none of `excluded_scenes`. An unknown scene name is an InputError."""
    scenes = {sequence.scene for sequence in sequences}
    if unknown_scenes := set(excluded_scenes) - scenes:
        raise InputError(
            f"cannot leave out unknown scene {min(unknown_scenes)!r}; "
            f"expected one of: {', '.join(sorted(scenes)) or '(no sequences given)'}"
        )
    return [sequence for sequence in sequences if sequence.scene not in excluded_scenes]


def resize_to_working_size(sequence: LabelledSequence) -> LabelledSequence:
    """Return the sequence at the gate's working resolution, where it is cheap to cache and to augment."""
    size = get_working_size(sequence.truth.camera.width, sequence.truth.camera.height)
    resized = augmentations.map_frames(sequence, lambda image, _: make_working_image(image))
    return augmentations.map_cameras(resized, lambda camera: camera.scaled(*size))


def _collect_real_samples(sequence: LabelledSequence, seed: int) -> list[Sample]:
    rng = np.random.default_rng([seed, zlib.crc32(sequence.name.encode())])
    sequence = augmentations.cache_frames(resize_to_working_size(sequence))
    samples = collect_pair_samples(sequence)
    if sequence.is_video:
        samples += collect_stream_samples(sequence, seed=seed)
    pair_probability = min(1.0, PAIRS_PER_AUGMENTED_COPY / max(len(sequence.pairs), 1))
    for index in range(AUGMENTED_COPY_COUNT):
        augmented = apply_random_augmentations(sequence, rng, is_lens_unknown=index % 2 == 0)
        sampling_seed = int(rng.integers(1 << 30))
        samples += collect_pair_samples(augmented, pair_probability, sampling_seed)
        if sequence.is_video:
            samples += collect_stream_samples(augmented, reference_interval=30, seed=sampling_seed)
    return samples


def _collect_render_samples(render: Callable[[int, int], LabelledSequence], seed: int) -> list[Sample]:
    sequence = augmentations.cache_frames(render(seed, RENDER_FRAME_COUNT))
    pairs = sequence.truth.sample_pairs(PAIRS_PER_RENDER_AND_LABEL, seed)
    pair_samples = collect_pair_samples(replace(sequence, listed_pairs=pairs))
    return pair_samples + collect_stream_samples(sequence, reference_interval=12, probability=0.6, seed=seed)


def _collect_photo_samples(seed: int) -> list[Sample]:
    return collect_pair_samples(render_photos(seed))
