import numpy as np
import pytest

from critcam_ros import Decision
from critcam_ros.classification.verdict import Verdict
from critcam_ros.export.path_length import compute_path_positions
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.pipelines.subset_selection.candidates import Candidate
from critcam_ros.pipelines.subset_selection.selector import select_even_candidates

KEYFRAME = {"verdict": Verdict.GOOD, "action": Action.KEYFRAME, "reason": Reason.BASELINE, "overlap": 1.0}
ROTATION = {"verdict": Verdict.ROTATION, "action": Action.BRIDGE, "reason": Reason.OVERLAP, "overlap": 0.85}


def make_candidates(baseline_ratios, sharpness=None):
    sharpness = np.ones(len(baseline_ratios) + 1) if sharpness is None else sharpness
    return [Decision(0, 0, action=Action.BRIDGE, reason=Reason.FIRST, sharpness=sharpness[0])] + [
        Decision(frame, frame, frame - 1, D=1 / ratio, sharpness=sharpness[frame], **KEYFRAME)
        for frame, ratio in enumerate(baseline_ratios, 1)
    ]


def select_frames(decisions, count):
    positions = compute_path_positions(decisions)
    candidates = [Candidate(decision, None, position) for decision, position in zip(decisions, positions, strict=True)]
    return np.array([candidate.decision.frame for candidate in select_even_candidates(candidates, count)])


def test_even_subset_spacing_is_independent_of_speed():
    baseline_ratios = [0.01] * 300 + [0.05] * 60
    positions = np.cumsum([0, *baseline_ratios])[select_frames(make_candidates(baseline_ratios), 20)]
    assert np.diff(positions) == pytest.approx(0.3, abs=0.051)
    assert max(positions[0], 6 - positions[-1]) <= 0.2


def test_even_subset_covers_pure_rotation():
    rotation = [Decision(frame, frame, frame - 1, **ROTATION) for frame in range(31, 51)]
    assert 4 <= (select_frames(make_candidates([0.05] * 30) + rotation, 12) > 30).sum() <= 8


def test_even_subset_prefers_sharp_frames():
    sharpness = np.where(np.arange(201) % 3, 0.4, 1.0)
    assert not (select_frames(make_candidates([0.03] * 200, sharpness), 20) % 3).any()


def test_even_subset_covers_blurred_range():
    sharpness = np.where(np.arange(201) < 100, 1.0, 0.1)
    assert 9 <= (select_frames(make_candidates([0.03] * 200, sharpness), 20) >= 100).sum() <= 11


def test_even_subset_has_at_most_two_frames_at_long_step():
    frames = select_frames(make_candidates([0.02] * 50 + [30] + [0.02] * 50), 10)
    assert ((frames > 42) & (frames < 59)).sum() <= 2


@pytest.mark.parametrize("seed", range(40))
def test_even_subset_has_exactly_count_distinct_frames(seed):
    rng = np.random.default_rng(seed)
    step_count = int(rng.choice([1, 2, 5, 40, 3000]))
    candidates = make_candidates(np.exp(rng.normal(-3, rng.uniform(0, 4), step_count)), rng.random(step_count + 1))
    for count in {1, 2, step_count // 2 + 1, step_count, step_count + 5}:
        frames = select_frames(candidates, count)
        assert len(frames) == min(count, step_count + 1)
        assert (np.diff(frames) > 0).all()
