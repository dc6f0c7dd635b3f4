import math

import pytest
from scipy.stats import binomtest

from critcam_ros.evaluation.characterization import ENVELOPE_LIMITS, find_envelope
from critcam_ros.evaluation.metrics import add_rates, compute_wilson_interval, count_pair_errors, count_stream_errors
from critcam_ros.gate.decision import Action, Decision, Reason, Selection
from critcam_ros.ground_truth.poses import Label

from support.labelled_sequences import make_lateral_sequence

FIRST_BRIDGE = Selection(Action.BRIDGE, Reason.FIRST)
OVERLAP_BRIDGE = Selection(Action.BRIDGE, Reason.OVERLAP)
BLIND_BRIDGE = Selection(Action.BRIDGE, Reason.BLIND)
KEYFRAME = Selection(Action.KEYFRAME, Reason.BASELINE)
REJECT = Selection(Action.REJECT, Reason.CRITICAL)


@pytest.mark.parametrize(
    ("x_positions", "selections", "expected_counts"),
    [
        ((0, 0.005, 0.1), (KEYFRAME, KEYFRAME), {"keyframes": 2, "false_keyframes": 1}),
        ((0, 0.1, 0.13), (REJECT, REJECT), {"late": 1}),
        ((0, 0.4, 0.7, 0.9), (REJECT,) * 3, {"late": 3, "breaks": 1}),
        ((0, 0.9), (KEYFRAME,), {"keyframes": 1}),  # no selection could have preserved this overlap
        ((0, 0.02), (OVERLAP_BRIDGE,), {"bridges": 1, "early_bridges": 1}),
        ((0, 0.25), (OVERLAP_BRIDGE,), {"bridges": 1, "blind_bridges": 1}),
        ((0, 0.45, 0.45), (BLIND_BRIDGE, KEYFRAME), {"bridges": 1, "keyframes": 1}),  # frame 0 stays the reference
        ((0, math.nan, 0.9), (REJECT, KEYFRAME), {"keyframes": 1}),
    ],
)
def test_count_stream_errors_counts_every_error_type(x_positions, selections, expected_counts):
    decisions = [
        Decision(frame, 0, action=action, reason=reason)
        for frame, (action, reason) in enumerate([FIRST_BRIDGE, *selections])
    ]
    counts = count_stream_errors(make_lateral_sequence(x_positions), decisions)
    assert {name: count for name, count in counts.items() if count} == {"frames": len(selections), **expected_counts}


def test_add_rates_treats_good_as_positive_class():
    metrics = add_rates(count_pair_errors([Label.GOOD] * 4 + [Label.CRITICAL] * 5, [1, 1, 1, 0, 1, 1, 0, 0, 0]))
    names = ("precision", "recall", "f_score", "misdetect_rate", "false_alarm_rate")
    assert [metrics[name] for name in names] == pytest.approx([3 / 5, 3 / 4, 2 / 3, 1 / 4, 2 / 5])


@pytest.mark.parametrize(("count", "total"), [(0, 40), (3, 17), (9, 9)])
def test_compute_wilson_interval_matches_scipy(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(count, total) == pytest.approx(expected, abs=1e-4)


def test_find_envelope_stops_at_first_failing_level():
    rates = {-2: 0, -1: 0.5, 0: 0, 1: math.nan, 2: 0.5}
    points = [{"level": level, **{name: {"value": rate} for name in ENVELOPE_LIMITS}} for level, rate in rates.items()]
    assert find_envelope(points, nominal_level=0) == (0, 1)
    assert find_envelope(points, nominal_level=2) is None
    assert find_envelope([], nominal_level=0) is None
