import json

import numpy as np

from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.pose_graph.edge_scoring import EdgeModel, load_edge_model
from critcam_ros.training.edge_model import fit_score_model, render_wide_baseline_sequences, sample_sequence_edges


def compute_roc_auc(model, samples):
    is_inlier = np.array([sample.is_inlier for sample in samples])
    scores = np.array([model.predict_probability(sample.features) for sample in samples])
    return np.mean(scores[is_inlier, None] > scores[~is_inlier])


def test_shipped_and_retrained_scores_rank_outliers_low_in_unseen_renders(tmp_path):
    sequences = render_wide_baseline_sequences(seed=9)[:8]
    samples = [sample for sequence in sequences for sample in sample_sequence_edges(sequence)]
    training_samples = samples[::2]
    test_samples = samples[1::2]
    shipped_model = load_edge_model()
    EdgeModel(fit_score_model(training_samples), shipped_model.reweighting, {}).save(tmp_path / "edges.json")
    stored = json.loads((tmp_path / "edges.json").read_text())
    assert stored["version"] == 1
    assert compute_roc_auc(shipped_model.score_model, test_samples) > 0.85
    # The training samples contain only about ten outliers.
    assert compute_roc_auc(AdaBoostModel.from_json(stored["right"]), test_samples) > 0.7
