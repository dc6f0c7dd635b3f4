"""`critcam adapt`, judged by the ground truth that it does not use."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.context import RENDER_SEED, Context, require_sequences
from benchmarks.page import format_cell, format_table
from critcam_ros import GateConfig, InputError
from critcam_ros.classification.classifier import Classifier
from critcam_ros.evaluation.metrics import sum_counts
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.adaptation import adapt_classifier, count_errors, require_enough_labels
from critcam_ros.training.classifier import train_classifier
from critcam_ros.training.samples import Sample, iterate_views
from critcam_ros.training.self_labelling import label_frames
from critcam_ros.training.training_set import collect_samples

RATIO_BY_LABEL = {"good": 1.0, "critical": 0.0, None: math.nan}  # a baseline ratio that gives a Sample this label
COLUMNS = {
    "Good pairs": "good",
    "Labelled good": "labelled_good",
    "Critical pairs": "critical",
    "Labelled critical": "labelled_critical",
    "Wrong labels": "mislabelled",
    "Validation pairs": "validation_pairs",
    "Errors before": "errors_before",
    "Errors after": "errors_after",
}


def measure_adaptation(context: Context) -> Iterator[str]:
    videos = context.moving_videos
    if context.is_quick:  # the truncated videos give too few labels
        videos = [render_sequence("sideways", RENDER_SEED, frames=128, size=(200, 150), speed=0.03, texture="leaves")]
    render_count = context.choose(60, 4)
    original = train_classifier(collect_samples([], render_count))
    rendered_samples = collect_samples([], context.choose(30, 1), seed=1)
    counts_by_name = {}
    refused_names = []
    for video in videos:
        samples = _label_video(video)
        try:
            require_enough_labels(samples)
        except InputError:
            refused_names.append(video.name)
        else:
            counts_by_name[video.name] = _count_outcomes(video, samples, original, rendered_samples)
    total = sum_counts(require_sequences(counts_by_name.values(), "video that gives enough labels"))
    yield (
        f"A classifier trained on {render_count} renders alone is adapted to each video with translation. The labels "
        "and the validation errors are judged by the ground truth, which the adaptation does not use."
    )
    if refused_names:
        yield f"Refused for too few labels: {format_cell(', '.join(refused_names))}."
    rows = [
        (name, *(counts[key] for key in COLUMNS.values())) for name, counts in [("All", total), *counts_by_name.items()]
    ]
    yield format_table(("Sequence", *COLUMNS), rows)


def _label_video(video: LabelledSequence) -> list[Sample]:
    frames = enumerate(zip(video.stamps_ns, iterate_views(video), strict=True))
    return label_frames(((index, stamp_ns, lambda view=view: view) for index, (stamp_ns, view) in frames), len(video))


def _count_outcomes(
    video: LabelledSequence, samples: Sequence[Sample], original: Classifier, rendered_samples: Sequence[Sample]
) -> Counter[str]:
    counts: Counter[str] = Counter()
    for sample in samples:
        if true_label := video.truth.compute_label(*sample.pair):
            counts[true_label.value] += 1
            counts[f"labelled_{true_label.value}"] += sample.label == true_label
            counts["mislabelled"] += sample.label not in (true_label, None)
    threshold = GateConfig().min_probability
    result = adapt_classifier(original, samples, rendered_samples, threshold)
    validation_samples = [
        replace(sample, ratio=RATIO_BY_LABEL[video.truth.compute_label(*sample.pair)])
        for sample in result.validation_samples
    ]
    before, after = (count_errors(model, validation_samples, threshold) for model in (original, result.selected))
    counts.update(validation_pairs=before.pair_count, errors_before=before.total, errors_after=after.total)
    return counts
