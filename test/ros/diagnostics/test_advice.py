import pytest

from critcam_ros import Decision
from critcam_ros.classification.verdict import Verdict
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.ros.diagnostics import advice

STATIC = {"verdict": Verdict.STATIC, "reason": Reason.CRITICAL}
SHORT_BASELINE = {"verdict": Verdict.SHORT_BASELINE, "reason": Reason.CRITICAL}
TEXTURELESS = {"verdict": Verdict.UNKNOWN, "reason": Reason.TEXTURELESS}
KEYFRAME = {"verdict": Verdict.GOOD, "action": Action.KEYFRAME, "reason": Reason.BASELINE}
ROTATION_BRIDGE = {"verdict": Verdict.ROTATION, "action": Action.BRIDGE, "reason": Reason.OVERLAP}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([(9, STATIC)], advice.HOVERING),
        ([(9, SHORT_BASELINE)], advice.SHORT_BASELINE),
        ([(9, KEYFRAME)], advice.GOOD_BASELINE),
        ([(9, KEYFRAME), (9.1, STATIC)], advice.RECENT_KEYFRAME),
        ([(9, KEYFRAME), (9.1, SHORT_BASELINE)], advice.RECENT_KEYFRAME),
        ([(9, KEYFRAME), (9.5, KEYFRAME)], advice.FORWARD_MOTION),
        ([(9, ROTATION_BRIDGE), (9.1, STATIC)], advice.PURE_ROTATION),
        ([(9, ROTATION_BRIDGE), (12, STATIC)], advice.HOVERING),
        ([(9, KEYFRAME), (9.1, TEXTURELESS)], advice.TEXTURELESS),
    ],
)
def test_adviser_uses_latest_decision_and_recent_reference(history, expected):
    adviser = advice.Adviser()
    for stamp_s, fields in history:
        adviser.add_decision(Decision(0, int(stamp_s * 1e9), rotation_deg=20, forward=1, **fields))
    assert adviser.get_advice() == expected
