from dataclasses import replace

import pytest

from critcam_ros import Decision
from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.cli.options import parse_duration_s
from critcam_ros.export.connectivity import WeakLink
from critcam_ros.export.report.assessment import Grade, assess_capture
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.export.report.formatting import format_duration
from critcam_ros.gate.decision import Action, Reason

FIRST = {"action": Action.BRIDGE, "reason": Reason.FIRST}
STATIC = {"verdict": Verdict.STATIC, "reason": Reason.CRITICAL}
ROTATION = {
    "verdict": Verdict.ROTATION,
    "action": Action.BRIDGE,
    "reason": Reason.OVERLAP,
    "rotation_deg": 15.0,
    "overlap": 0.45,
}
GOOD = {"verdict": Verdict.GOOD, "action": Action.KEYFRAME, "reason": Reason.BASELINE, "forward": 0.1}
TEXTURELESS = {"reason": Reason.TEXTURELESS}
OVER_BUDGET = {"action": Action.REJECT, "reason": Reason.BUDGET}


def make_decisions(*rows):
    return [Decision(frame, frame * 10**8, max(frame - 1, 0), **row) for frame, row in enumerate([FIRST, *rows])]


def assess_rows(*rows, **options):
    return assess_capture(DecisionTable(make_decisions(*rows)), [], **options)


@pytest.mark.parametrize(
    ("rows", "expected_grade", "expected_headline"),
    [
        ([GOOD] * 3, Grade.WEAK, "Incomplete: a; b. 4 of 4 frames accepted in one unbroken chain."),
        ([GOOD], Grade.BAD, "Not usable: only 1 keyframe with a baseline. Incomplete: a; b."),
    ],
)
def test_assessment_headline_names_losses(rows, expected_grade, expected_headline):
    assessment = assess_rows(*rows, losses=["a", "b"])
    assert (assessment.grade, assessment.headline) == (expected_grade, expected_headline)


@pytest.mark.parametrize(("row", "expects_advice"), [(STATIC, True), (ROTATION, False), (GOOD, False)])
def test_assessment_advises_turntable_mask_only_for_static_camera(row, expects_advice):
    notes = assess_rows(*[row] * 5).notes
    assert any("turntable needs a `mask`" in note for note in notes) == expects_advice


@pytest.mark.parametrize(
    ("rows", "expected_grade", "expected_prefix", "expected_text"),
    [
        ([], Grade.BAD, "Not usable:", "too few frames"),
        ([TEXTURELESS] * 30, Grade.BAD, "Not usable:", "no two frames could be matched"),
        ([STATIC] * 30, Grade.BAD, "Not usable:", "critical configuration (static camera)"),
        ([ROTATION] * 5, Grade.BAD, "Not usable:", "critical configuration (pure rotation)"),
        ([GOOD], Grade.BAD, "Not usable:", "only 1 keyframe "),
        ([GOOD, STATIC] * 5, Grade.GOOD, "Good capture:", "6 of 11 frames"),
        ([GOOD, ROTATION, GOOD], Grade.GOOD, "Good capture:", "unbroken"),
        ([GOOD, ROTATION, ROTATION, GOOD], Grade.WEAK, "Usable:", "1 weak range."),
    ],
)
def test_assessment_grade_and_headline_follow_verdicts(rows, expected_grade, expected_prefix, expected_text):
    assessment = assess_rows(*rows)
    assert assessment.grade == expected_grade
    assert assessment.headline.startswith(expected_prefix)
    assert expected_text in assessment.headline


def test_assessment_orders_ranges_by_first_frame():
    rows = GOOD, ROTATION, STATIC, ROTATION, GOOD, *[TEXTURELESS] * 20, GOOD, TEXTURELESS, *[GOOD] * 6
    decisions = make_decisions(*rows)
    weak_links = [WeakLink(decisions[28], decisions[30], 0.3), WeakLink(decisions[29], decisions[31], 0.2)]
    ranges = assess_capture(DecisionTable(decisions), weak_links).ranges
    assert [(frame_range.first, frame_range.last) for frame_range in ranges] == [(1, 4), (6, 25), (28, 31)]
    for frame_range, expected_text in zip(ranges, ("through 30°", "Nothing to track", "share 20%"), strict=True):
        assert expected_text in frame_range.problem


def test_assessment_notes_count_that_breaks_chain():
    decisions = make_decisions(GOOD, GOOD | OVER_BUDGET, GOOD)
    assert assess_capture(DecisionTable(decisions), []).notes == []
    assessment = assess_capture(DecisionTable(decisions), [WeakLink(decisions[1], decisions[3], None)])
    assert assessment.headline == "Usable in parts: 3 of 4 frames accepted, with 1 broken link."
    assert "--count 3" in assessment.notes[0]


def test_assessment_does_not_sum_rotations_of_frames_that_count_added():
    added = ROTATION | {"reason": Reason.BUDGET, "overlap": 0.7}
    assert assess_rows(GOOD, *[added] * 5, GOOD).grade == Grade.GOOD
    (frame_range,) = assess_rows(GOOD, added, ROTATION | OVER_BUDGET, added, ROTATION, GOOD).ranges
    assert "through 30°" in frame_range.problem


def test_assessment_counts_baselines_of_keyframes_that_count_dropped():
    added = {"verdict": Verdict.SHORT_BASELINE, "action": Action.BRIDGE, "reason": Reason.BUDGET}
    dropped = GOOD | OVER_BUDGET
    assert assess_rows(dropped, added, dropped, added).grade == Grade.GOOD
    assert assess_rows(dropped, dropped, added).grade == Grade.BAD


def test_assessment_names_unknown_lens_if_count_dropped_bridges():
    dropped = ROTATION | OVER_BUDGET | {"rejected_by": Rejection.LENS}
    assert "with an unknown lens" in assess_rows(dropped, dropped).headline


def test_assessment_names_times_that_count_omits():
    selected = GOOD | {"overlap": 0.7, "D": 5.0}
    omitted = selected | OVER_BUDGET
    assessment = assess_rows(*[selected] * 5, *[omitted] * 10)
    assert assessment.grade == Grade.WEAK
    assert assessment.headline == "Usable in part: 6 of 16 frames accepted, and --count omits 0:00.6 to 0:01.5."
    assert [(frame_range.first, frame_range.last) for frame_range in assessment.ranges] == [(6, 15)]
    assert "--count 16 covers all" in assessment.notes[0]
    assert assess_rows(*[omitted, selected] * 5, omitted).grade == Grade.GOOD


def test_assessment_notes_forward_motion():
    assert "mostly forward" in assess_rows(*[GOOD | {"forward": 0.99}] * 5).notes[0]


def test_decision_table_times_are_monotonic_for_looping_stamps():
    decisions = [replace(decision, stamp_ns=decision.frame % 3 * 10**9) for decision in make_decisions(*[STATIC] * 4)]
    assert list(DecisionTable(decisions).times_s) == [0, 1, 2, 3, 4]


def test_format_duration_round_trips_through_start_option():
    assert [format_duration(time_s) for time_s in (0, 59.96, 3723.44)] == ["0:00.0", "1:00.0", "1:02:03.4"]
    assert parse_duration_s(format_duration(3723.4)) == pytest.approx(3723.4)
