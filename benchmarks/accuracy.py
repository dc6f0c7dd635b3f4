"""The gate's errors against ground truth."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from benchmarks.context import RENDER_SEED, Context, get_scenes, has_translation, require_sequences, run_gate
from benchmarks.page import format_percentage, format_table
from critcam_ros import Camera, GateConfig
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.pair_classification import classify_views
from critcam_ros.evaluation.metrics import add_rates, count_pair_errors, count_stream_errors, sum_counts
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.samples import load_pair_views

Disturbance = Callable[[LabelledSequence], LabelledSequence]
PAIR_COLUMNS = {
    "Good": "good",
    "Critical": "critical",
    "Missed": "missed",
    "False accepts": "false_accepts",
    "F-score": "f_score",
}
STREAM_COLUMNS = {
    "Frames": "frames",
    "Solved": "solved",
    "Keyframes": "keyframes",
    "Bridges": "bridges",
    "False keyframes": "false_keyframes",
    "Late": "late",
    "Breaks": "breaks",
    "Early bridges": "early_bridges",
    "Blind bridges": "blind_bridges",
}
DISTURBANCES: dict[str, Disturbance] = {
    "Focal length 10% long": lambda sequence: augmentations.perturb_focal_length(sequence, 0.1),
    "Focal length 10% short": lambda sequence: augmentations.perturb_focal_length(sequence, -0.1),
    "No distortion coefficients": augmentations.remove_distortion_model,
    "Text, and airframe over a tenth": lambda sequence: augmentations.add_overlay(sequence, 0.1, RENDER_SEED),
    "Moving object over a quarter": lambda sequence: augmentations.add_moving_object(sequence, 0.25, RENDER_SEED),
}
OBJECT_SEED = 20_000
OBJECT_COUNT = 20
DEFINITIONS_LINK = "[evaluation.md](evaluation.md#labels-and-metrics) defines the labels and the counts."


class StreamResult(NamedTuple):
    counts: Counter[str]
    camera: Camera  # `gate.camera` after the last frame


def measure_pairs(context: Context) -> Iterator[str]:
    yield f"Each labelled pair is classified from its two images alone, as by `judge_pair`. {DEFINITIONS_LINK}"
    yield from _tabulate_sequences(context, context.sequences, _count_pair_errors, PAIR_COLUMNS)


def measure_streams(context: Context) -> Iterator[str]:
    yield f"Each video passes through `Gate.process` with the `slam` preset. {DEFINITIONS_LINK}"
    yield from _tabulate_sequences(context, context.videos, _count_stream_errors, STREAM_COLUMNS)


def measure_stills(context: Context) -> Iterator[str]:
    stills = (sequence for sequence in context.sequences if not (sequence.is_video or sequence.is_panorama))
    yield f"Each set of stills with poses passes through `Gate.process` with the `slam` preset. {DEFINITIONS_LINK}"
    yield from _tabulate_sequences(
        context, require_sequences(stills, "stills with poses"), _count_stream_errors, STREAM_COLUMNS
    )


def measure_disturbances(context: Context) -> Iterator[str]:
    moving_videos = list(filter(has_translation, context.videos))
    stationary_videos = [video for video in context.videos if video not in moving_videos]

    def make_row(
        motion: str, videos: Sequence[LabelledSequence], name: str, disturbances: Sequence[Disturbance]
    ) -> list[object]:
        counts = sum_counts(
            _run_stream(disturb(video), context.make_config(video.scene)).counts
            for video in videos
            for disturb in disturbances
        )
        return [motion, name, len(videos) * len(disturbances), *(counts[key] for key in STREAM_COLUMNS.values())]

    moving_objects = [
        lambda video, seed=seed: augmentations.add_moving_object(video, 0.25, seed)
        for seed in range(OBJECT_SEED, OBJECT_SEED + context.choose(OBJECT_COUNT, 1))
    ]
    horizon = partial(augmentations.add_far_horizon, seed=OBJECT_SEED)
    rows = []
    for motion, videos, extra_name, extra_disturbances in (
        ("Stationary", stationary_videos, "Other such objects, one per run", moving_objects),
        ("Moving", moving_videos, "Textured horizon over the top half", [horizon]),
    ):
        if videos:
            rows += [make_row(motion, videos, name, [disturb]) for name, disturb in DISTURBANCES.items()]
            rows.append(make_row(motion, videos, extra_name, extra_disturbances))
    yield (
        "One disturbance at a time is added to each calibrated video; a stationary camera may rotate. The moving "
        "objects are flat, rigid and richly textured, and the horizon is a texture at infinity."
    )
    yield context.describe_training(get_scenes(context.videos))
    yield format_table(("Camera", "Disturbance", "Runs", *STREAM_COLUMNS), rows)


def measure_focal_length(context: Context) -> Iterator[str]:
    rows = []
    for sequence in context.sequences:
        true_camera = sequence.truth.camera
        guess = Camera.guess(true_camera.width, true_camera.height)
        estimate = _get_stream_result(context, sequence, False).camera
        focal_lengths = (camera.focal / camera.width for camera in (true_camera, estimate))
        errors = (format_percentage(camera.focal / true_camera.focal - 1) for camera in (guess, estimate))
        rows.append((sequence.name, *focal_lengths, *errors))
    yield (
        "Each sequence passes through an uncalibrated gate, and `gate.camera` after the last frame is compared with "
        "the sequence's `camera.yaml`. Focal lengths are in image widths."
    )
    yield context.describe_training(get_scenes(context.sequences))
    yield format_table(("Sequence", "True", "Estimated", "Error of the initial guess", "Error of the estimate"), rows)


def measure_hover(context: Context) -> Iterator[str]:
    hover = render_sequence("hover", RENDER_SEED, frames=context.choose(10 * 60 * 30, 20), shake_deg=0.3)
    counts = _run_stream(augmentations.add_flicker(hover, 0.5), GateConfig()).counts
    yield (
        "A rendered hover at 30 Hz, with 0.3 degrees of vibration and an exposure that oscillates by half a stop. "
        "The first frame is not counted."
    )
    yield format_table(list(STREAM_COLUMNS), [[counts[key] for key in STREAM_COLUMNS.values()]])


def _tabulate_sequences(
    context: Context,
    sequences: Sequence[LabelledSequence],
    count_errors: Callable[[Context, LabelledSequence, bool], Counter[str]],
    columns: Mapping[str, str],
) -> Iterator[str]:
    """Yield a table of totals with and without the calibration, then a table by sequence."""
    unseen_sequences = [sequence for sequence in sequences if not context.is_training_scene(sequence.scene)]
    subsets = {"All": sequences, "Scenes not seen in training": unseen_sequences}

    def make_cells(subset: Sequence[LabelledSequence], is_calibrated: bool) -> list[object]:
        metrics = add_rates(sum_counts(count_errors(context, sequence, is_calibrated) for sequence in subset))
        return [is_calibrated, *(metrics[key] for key in columns.values())]

    total_rows = [
        (name, len(subset), *make_cells(subset, is_calibrated))
        for name, subset in subsets.items()
        for is_calibrated in (True, False)
        if subset
    ]
    yield format_table(("Total", "Sequences", "Calibrated", *columns), total_rows)
    sequence_rows = [
        (sequence.name, sequence not in unseen_sequences, *make_cells([sequence], is_calibrated))
        for sequence in sequences
        for is_calibrated in (True, False)
    ]
    yield format_table(("Sequence", "Scene seen in training", "Calibrated", *columns), sequence_rows)


@cache
def _count_pair_errors(context: Context, sequence: LabelledSequence, is_calibrated: bool) -> Counter[str]:
    classifier = load_classifier(context.make_config(sequence.scene).model)
    pairs = [(first, second) for first, second, _ in sequence.pairs]
    views = load_pair_views(sequence if is_calibrated else augmentations.remove_calibration(sequence), pairs)
    predictions = [classify_views(views[first], views[second], classifier).verdict == "good" for first, second in pairs]
    return count_pair_errors([label for _, _, label in sequence.pairs], predictions)


def _count_stream_errors(context: Context, sequence: LabelledSequence, is_calibrated: bool) -> Counter[str]:
    return _get_stream_result(context, sequence, is_calibrated).counts


@cache
def _get_stream_result(context: Context, sequence: LabelledSequence, is_calibrated: bool) -> StreamResult:
    config = context.make_config(sequence.scene)
    return _run_stream(sequence if is_calibrated else augmentations.remove_calibration(sequence), config)


def _run_stream(sequence: LabelledSequence, config: GateConfig) -> StreamResult:
    gate, decisions = run_gate(sequence.frames(), sequence.stamps_ns, sequence.camera, config)
    counts = count_stream_errors(sequence, decisions)
    counts["solved"] = sum(decision.solved for decision in decisions)
    return StreamResult(counts, gate.camera)
