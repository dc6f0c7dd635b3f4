"""Regression tests. The shipped model saw four of these scenes; docs/figures.md has the held-out results."""

import pytest

from critcam_ros import Gate
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.pair_classification import classify_matches, classify_views
from critcam_ros.evaluation.metrics import add_rates, count_pair_errors, count_stream_errors, run_gate, sum_counts
from critcam_ros.frontend.matching import SEED_MATCHERS
from critcam_ros.frontend.tracking import Tracker
from critcam_ros.ground_truth.labelled_directory import open_sequences
from critcam_ros.simulation.augmentations import cache_frames
from critcam_ros.training.samples import iterate_views
from critcam_ros.training.training_set import resize_to_working_size


@pytest.fixture(scope="module")
def sequences(shared):
    return [cache_frames(resize_to_working_size(sequence)) for sequence in open_sequences([shared / "data"])]


def test_gate_error_rates_on_videos(sequences):
    videos = [sequence for sequence in sequences if sequence.is_video]
    counts = {video.name: count_stream_errors(video, run_gate(video)) for video in videos}
    rates = add_rates(sum_counts(counts.values()))
    assert rates["false_share"] <= 0.002
    assert rates["late_share"] <= 0.005
    assert rates["bridge_share"] <= 0.02
    assert rates["breaks"] == 0
    assert max(rates["early_bridges"], rates["blind_bridges"]) <= 0.005 * rates["frames"]
    assert not any(counts[name]["keyframes"] for name in counts if name.startswith(("turn_", "yaw_", "pets_")))


def test_gate_error_rates_on_stills(sequences):
    stills = [sequence for sequence in sequences if not sequence.is_video and not sequence.is_panorama]
    rates = add_rates(sum_counts(count_stream_errors(sequence, run_gate(sequence)) for sequence in stills))
    assert rates["false_keyframes"] == 0
    assert rates["late_share"] <= 0.03
    assert rates["blind_bridges"] <= 0.01 * rates["frames"]


def test_classifier_f_score_on_labelled_pairs(sequences):
    classifier = load_classifier("default")
    counts = {}
    for sequence in sequences:
        views = list(iterate_views(sequence))
        labels = [label for _, _, label in sequence.pairs]
        predictions = [classify_views(views[i], views[j], classifier).verdict == "good" for i, j, _ in sequence.pairs]
        counts[sequence.name] = count_pair_errors(labels, predictions)
    assert add_rates(sum_counts(counts.values()))["f_score"] >= 0.992
    assert counts["pano_parrington"]["false_accepts"] == 0


def test_early_exit_rarely_changes_verdict(sequences):
    frame_count = 0
    early_exit_count = 0
    changed_count = 0
    for video in (sequence for sequence in sequences if sequence.is_video):
        gate = Gate(video.camera)
        tracker = None  # tracks every point, against the gate's reference
        for frame, (image, stamp_ns) in enumerate(zip(video.frames(), video.stamps_ns, strict=True)):
            decision = gate.process(image, stamp_ns=stamp_ns)
            result = gate.last_result
            frame_count += 1
            matches = tracker and tracker.track(result.view, SEED_MATCHERS)
            if result.estimate.matches and not decision.solved:
                interval_s = (stamp_ns - video.stamps_ns[frame - 1]) / 1e9
                readout_rotation_rad = tracker.estimate_readout_rotation_rad(interval_s)
                if decision.probability is not None:  # the gate tracked every point itself
                    matches = result.estimate.matches
                    readout_rotation_rad = result.estimate.pair_features.readout_rotation_rad
                solved_estimate = classify_matches(
                    tracker.reference,
                    result.view,
                    matches,
                    result.classifier,
                    gate.config.min_probability,
                    readout_rotation_rad=readout_rotation_rad,
                )
                early_exit_count += 1
                changed_count += solved_estimate.verdict != decision.verdict
            if decision.becomes_reference:
                tracker = Tracker(result.view, tracker)
    print(f"{early_exit_count} of {frame_count} frames exited early, which changed {changed_count} verdicts")
    assert early_exit_count > frame_count / 2
    assert changed_count < 0.005 * frame_count
