import csv
from collections import Counter
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.cli.main import main
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.adaptation import adapt_classifier, count_errors, split_by_time
from critcam_ros.training.samples import iterate_views
from critcam_ros.training.self_labelling import label_frames

CAMERA = Camera(256, 192, 190, 190, 127.5, 95.5)
MIN_PROBABILITY = 0.75


@cache
def make_sequence(motion="tour", frame_count=130):
    options = {"speed": 0.008, "yaw_deg": 1.2, "texture": "leaves", "relief": 0.6}
    return augmentations.cache_frames(render_sequence(motion, 5, frames=frame_count, camera=CAMERA, **options))


@cache
def label_sequence(sequence):
    views = enumerate(iterate_views(sequence))
    return label_frames((index, sequence.stamps_ns[index], lambda view=view: view) for index, view in views)


def get_frame_indices(samples):
    return {index for sample in samples for index in sample.pair}


def write_video(path, images):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"FFV1"), 30, (CAMERA.width, CAMERA.height), False)
    for image in images:
        writer.write(image)
    writer.release()
    return str(path)


def test_self_labels_cover_most_pairs_and_match_ground_truth():
    sequence = make_sequence()
    confusion_counts = Counter(
        (sequence.truth.compute_label(*sample.pair), sample.label) for sample in label_sequence(sequence)
    )
    for label in ("good", "critical"):
        assert confusion_counts[label, label] > max(30, confusion_counts[label, None])
    assert confusion_counts["good", "critical"] == confusion_counts["critical", "good"] == 0


def test_self_labels_are_never_good_for_pure_rotation_with_focal_length_error():
    sequence = augmentations.perturb_focal_length(make_sequence("yaw", 40), 0.1)
    label_counts = Counter(sample.label for sample in label_sequence(sequence))
    assert label_counts["good"] == 0
    assert label_counts["critical"] > label_counts[None]


def test_split_by_time_gives_disjoint_frames():
    training_samples, validation_samples = split_by_time(label_sequence(make_sequence()))
    assert training_samples and validation_samples
    assert get_frame_indices(training_samples).isdisjoint(get_frame_indices(validation_samples))


def test_adaptation_replaces_biased_model_and_keeps_adapted_one(tmp_path):
    samples = label_sequence(make_sequence())
    shipped = load_classifier("default")
    biased = replace(shipped, baseline_model=replace(shipped.baseline_model, slope=4.0, offset=-3.5))
    result = adapt_classifier(biased, samples, [], MIN_PROBABILITY)
    assert result.selected is result.adapted
    assert 2 * result.adapted_errors.total <= result.original_errors.total
    result.selected.save(tmp_path / "model.json")
    reloaded = load_classifier(str(tmp_path / "model.json"))
    assert count_errors(reloaded, result.validation_samples, MIN_PROBABILITY) == result.adapted_errors
    assert adapt_classifier(result.adapted, samples, [], MIN_PROBABILITY).selected is result.adapted


def test_adaptation_preserves_votes_of_model_with_other_features():
    samples = label_sequence(make_sequence())
    paper_classifier = load_classifier("paper")
    blended_model = adapt_classifier(paper_classifier, samples, [], MIN_PROBABILITY).adapted.baseline_model
    tree_count = len(paper_classifier.baseline_model.trees)
    reindexed_model = replace(
        blended_model, trees=blended_model.trees[:tree_count], weights=blended_model.weights[:tree_count]
    )
    for sample in samples[::40]:
        expected_votes = paper_classifier.baseline_model.compute_votes(sample.features)
        assert reindexed_model.compute_votes(sample.features) == pytest.approx(expected_votes, abs=1e-4)


def test_adapt_command_writes_model_and_labels_without_overwriting(tmp_path, capsys):
    video_path = write_video(tmp_path / "video.mkv", make_sequence().frames())
    model_path = tmp_path / "model.json"
    labels_path = tmp_path / "labels.csv"
    arguments = ["adapt", video_path, "--set", "fov_deg=68", "--renders", "0"]
    arguments += ["--out", str(model_path), "--labels", str(labels_path)]
    assert not main(arguments)
    assert "before" in capsys.readouterr().out
    assert load_classifier(str(model_path)).baseline_model.trees
    rows = list(csv.DictReader(labels_path.read_text().splitlines()))
    assert {row["label"] for row in rows} == {"good", "critical", ""}
    assert main(arguments) == 1
    assert "exists already" in capsys.readouterr().err


def test_adapt_command_rejects_textureless_video(tmp_path, capsys):
    video_path = write_video(tmp_path / "video.mkv", [np.zeros((CAMERA.height, CAMERA.width), np.uint8)] * 10)
    assert main(["adapt", video_path, "--out", str(tmp_path / "model.json")]) == 1
    assert "only 0 pairs could be labelled" in capsys.readouterr().err
    assert not (tmp_path / "model.json").exists()
