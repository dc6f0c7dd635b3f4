"""Random search for parameters that suit given recordings, validated on held-out scenes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.evaluation.hyperbox import find_acceptable_box, sample_latin_hypercube
from critcam_ros.evaluation.metrics import add_rates, count_stream_errors, resolve_scene_model, sum_counts
from critcam_ros.frontend.preprocessing import Preprocessor
from critcam_ros.frontend.working_image import get_working_size
from critcam_ros.ground_truth.recording import Recording
from critcam_ros.io.frames import Frame
from critcam_ros.pipelines.parallel import Workers, map_parallel

DEFAULT_RANGES = {
    "min_probability": (0.2, 0.99),
    "min_baseline": (0.0, 0.12),
    "min_overlap": (0.4, 0.9),
    "min_sharpness": (0.0, 1.0),
}
DEFAULT_LIMITS = {"false_share": 0.01, "late_share": 0.01, "break_share": 0.01, "early_share": 0.01}
METRIC_NAMES = (*DEFAULT_LIMITS, "kept_share", "bridge_share")
MAX_FRAME_COUNT = 20_000  # of one recording, which is held in memory at the working size
_BATCH_SIZE = 25  # configurations per decoding of a recording


@dataclass(frozen=True)
class ParameterSearch:
    """`ranges` has the (low, high) of each varied parameter of `config`; `limits` has each metric's maximum."""

    config: GateConfig
    ranges: Mapping[str, tuple[float, float]]
    limits: Mapping[str, float]
    workers: Workers | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in self.ranges.items():
            self.config.with_values({name: low}).with_values({name: high})  # raises for an invalid name or bound
            if type(getattr(self.config, name)) not in (int, float):
                raise InputError(f"cannot vary {name}; expected a numeric parameter")
            if not low < high:
                raise InputError(f"the range of {name} is {low:g}:{high:g}; expected LOW < HIGH")
        for name, limit in self.limits.items():
            if name not in METRIC_NAMES:
                raise InputError(f"cannot limit {name!r}; expected one of {', '.join(METRIC_NAMES)}")
            if not 0 < limit <= 1:
                raise InputError(f"the limit of {name} is {limit:g}; expected more than 0 and at most 1")

    def make_parameter_values(self, sample: np.ndarray) -> dict[str, float]:
        """Return a (d,) sample by parameter name, rounded to four decimals or, for an int parameter, to an int."""
        return {
            name: round(value, 4 if isinstance(getattr(self.config, name), float) else None)
            for name, value in zip(self.ranges, sample.tolist(), strict=True)
        }

    def evaluate_samples(
        self, recordings: Sequence[Recording], samples: np.ndarray, progress_title: str
    ) -> list[dict[str, Any]]:
        """Return the `values`, `score` and pooled metrics of each of the (n, d) samples.

        The score is the largest ratio of a metric to its limit. A sample is acceptable up to 1.
        """
        parameter_values = [self.make_parameter_values(sample) for sample in samples]
        configs = [self.config.with_values(values) for values in parameter_values]
        tasks = [
            (recording, configs[start : start + _BATCH_SIZE])
            for recording in recordings
            for start in range(0, len(configs), _BATCH_SIZE)
        ]
        batches = map_parallel(_count_batch_errors, tasks, progress_title, self.workers)
        counters = [counter for batch in batches for counter in batch]
        runs = []
        for index, values in enumerate(parameter_values):
            metrics = add_rates(sum_counts(counters[index :: len(samples)]))
            score = max(metrics[name] / limit for name, limit in self.limits.items())
            runs.append({"values": values, "score": score, **metrics})
        return runs


def split_recordings(
    recordings: Sequence[Recording], held_out_scenes: Sequence[str], seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Return the search set and the validation set, without panoramas.

    Without `held_out_scenes`, whole scenes are assigned at random so that each set has about half of the frames.
    """
    recordings = [recording for recording in recordings if not recording.sequence.is_panorama]
    if not recordings:
        raise InputError("all recordings are panoramas; tuning needs at least one with poses")
    sequences = [recording.sequence for recording in recordings]
    longest = max(sequences, key=len)
    if len(longest) > MAX_FRAME_COUNT:
        raise InputError(
            f"{longest.name} has {len(longest)} frames; expected at most {MAX_FRAME_COUNT}: give --start and --end"
        )
    frame_counts = sum_counts({sequence.scene: len(sequence)} for sequence in sequences)
    if not set(held_out_scenes) < set(frame_counts):
        raise InputError(
            f"--hold-out names {', '.join(held_out_scenes)}; "
            f"expected some, but not all, of the scenes: {', '.join(sorted(frame_counts))}"
        )
    if not held_out_scenes:
        halves: tuple[list[str], list[str]] = ([], [])
        for scene in np.random.default_rng(seed).permutation(sorted(frame_counts)).tolist():
            smaller_half = min(halves, key=lambda half: sum(frame_counts[name] for name in half))
            smaller_half.append(scene)
        held_out_scenes = halves[1]
    search_set = [recording for recording in recordings if recording.sequence.scene not in held_out_scenes]
    validation_set = [recording for recording in recordings if recording.sequence.scene in held_out_scenes]
    return search_set, validation_set


def tune_parameters(
    search: ParameterSearch,
    search_set: Sequence[Recording],
    validation_set: Sequence[Recording],
    sample_count: int,
    validation_sample_count: int,
    seed: int = 0,
) -> dict[str, Any]:
    """Return the content of tuning.json. If `validation_set` is empty, `search_set` is used for validation too.

    If no sample is acceptable, `box` is None and `chosen` is the sample with the lowest score.
    """
    validation_set = validation_set or search_set
    rng = np.random.default_rng(seed)
    full_box = np.array(list(search.ranges.values())).T
    samples = sample_latin_hypercube(full_box, sample_count, rng)
    runs = search.evaluate_samples(search_set, samples, "searching")
    scores = np.array([run["score"] for run in runs])
    box = find_acceptable_box(full_box, samples, scores <= 1) if scores.min() <= 1 else None
    centre = samples[scores.argmin()] if box is None else box.mean(axis=0)

    # Each parameter at its lower and at its upper bound, with the others at the centre.
    axes = np.arange(len(centre))
    bound_samples = np.array([np.where(axes == axis, bounds, centre) for axis in axes for bounds in full_box])
    bound_runs = search.evaluate_samples(search_set, bound_samples, "sensitivity")
    validation_samples = samples[:0]
    if box is not None:
        # Random samples seldom lie near the bounds, so these runs may narrow the box.
        is_acceptable = np.array([run["score"] <= 1 for run in runs + bound_runs])
        box = find_acceptable_box(box, np.vstack([samples, bound_samples]), is_acceptable)
        centre = box.mean(axis=0)
        validation_samples = sample_latin_hypercube(box, validation_sample_count, rng)

    initial_sample = np.array([getattr(search.config, name) for name in search.ranges])
    initial_run, chosen_run, *validation_runs = search.evaluate_samples(
        validation_set, np.vstack([initial_sample, centre, validation_samples]), "validating"
    )
    return {
        "config": asdict(search.config),
        "seed": seed,
        "limits": search.limits,
        "searched_on": sorted({recording.sequence.scene for recording in search_set}),
        "checked_on": sorted({recording.sequence.scene for recording in validation_set}),
        "ranges": search.ranges,
        "box": None if box is None else dict(zip(search.ranges, box.T.tolist(), strict=True)),
        "acceptable_fraction": np.mean([run["score"] <= 1 for run in validation_runs]) if validation_runs else math.nan,
        "worst": max(validation_runs, key=lambda run: run["score"], default=None),
        "given": initial_run,
        "chosen": chosen_run,
        "sensitivity": {
            name: {
                "rank_correlation": spearmanr(samples[:, axis], scores)[0] if np.ptp(scores) else 0.0,
                "low_end": bound_runs[2 * axis],
                "high_end": bound_runs[2 * axis + 1],
            }
            for axis, name in enumerate(search.ranges)
        },
        "samples": runs,
        "fresh_samples": validation_runs,
    }


def _count_batch_errors(task: tuple[Recording, Sequence[GateConfig]]) -> list[Counter[str]]:
    """Return the stream counts of a recording under each configuration."""
    recording, configs = task
    sequence = recording.sequence
    frames = list(_read_working_size_frames(recording))
    return [
        count_stream_errors(sequence, recording.replay_frames(resolve_scene_model(sequence, config), frames))
        for config in configs
    ]


def _read_working_size_frames(recording: Recording) -> Iterator[Frame]:
    """Yield each frame with only its working image, unless the gate would downscale that image again."""
    preprocessor = Preprocessor()
    for frame in recording.read_frames():
        cached_frame = replace(frame, image=None)
        cached_frame.pixels = frame.pixels
        if frame.pixels is not None:
            image = preprocessor.make_view(frame.pixels).image
            height, width = image.shape
            if get_working_size(width, height) == (width, height):
                cached_frame.pixels = image
        yield cached_frame
