"""Advice for the pilot, derived from the latest decisions."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from critcam_ros.classification.verdict import Verdict
from critcam_ros.gate.decision import Action, Decision, Reason

ADVICE_HOLD_NS = 1_500_000_000  # how long a new reference determines the advice
MIN_FORWARD_COMPONENT = 0.9  # of the unit translation
MIN_ROTATION_DEG = 3.0  # smaller rotations are the jitter of a hover


class Advice(NamedTuple):
    text: str
    is_warning: bool = False  # the current motion or scene gives no usable baseline


WAITING = Advice("waiting for frames")
PAUSED = Advice("paused: call ~/enable to resume")
GOOD_BASELINE = Advice("good baseline")
RECENT_KEYFRAME = Advice("getting keyframes: keep moving")
SHORT_BASELINE = Advice("keep moving")
HOVERING = Advice("hovering: move to get a keyframe")
FORWARD_MOTION = Advice("straight ahead: add a sideways pass for SfM")
BLURRED = Advice("blurred: slow down")
PURE_ROTATION = Advice("turning on the spot: move sideways", is_warning=True)
TEXTURELESS = Advice("nothing to track: aim at texture", is_warning=True)
LOST = Advice("keyframe lost: slow down or turn back", is_warning=True)
UNREADABLE = Advice("the images cannot be read", is_warning=True)
_ADVICE_BY_REASON = {
    Reason.UNREADABLE: UNREADABLE,
    Reason.TEXTURELESS: TEXTURELESS,
    Reason.BLIND: TEXTURELESS,
    Reason.LOST: LOST,
    Reason.BLURRED: BLURRED,
}


class Adviser:
    """The frames just after a reference are always critical, so its decision counts for ADVICE_HOLD_NS."""

    def __init__(self) -> None:
        self._latest: Decision | None = None
        self._reference: Decision | None = None
        self._recent_keyframes: deque[Decision] = deque(maxlen=3)

    def add_decision(self, decision: Decision) -> None:
        self._latest = decision
        if decision.becomes_reference:
            self._reference = decision
        if decision.action == Action.KEYFRAME:
            self._recent_keyframes.append(decision)

    def get_advice(self) -> Advice:
        """Return the advice as of the latest decision."""
        latest = self._latest
        if latest is None:
            return WAITING
        if latest.reason in _ADVICE_BY_REASON:
            return _ADVICE_BY_REASON[latest.reason]
        is_recent = self._reference and 0 <= latest.stamp_ns - self._reference.stamp_ns < ADVICE_HOLD_NS
        recent_reference = self._reference if is_recent else None
        if latest.verdict == Verdict.GOOD or (recent_reference and recent_reference.action == Action.KEYFRAME):
            is_forward = [(keyframe.forward or 0) >= MIN_FORWARD_COMPONENT for keyframe in self._recent_keyframes]
            if len(is_forward) > 1 and all(is_forward):
                return FORWARD_MOTION
            return GOOD_BASELINE if latest.verdict == Verdict.GOOD else RECENT_KEYFRAME
        if _is_pure_rotation(latest) or (recent_reference and _is_pure_rotation(recent_reference)):
            return PURE_ROTATION
        return SHORT_BASELINE if latest.verdict == Verdict.SHORT_BASELINE or recent_reference else HOVERING


def _is_pure_rotation(decision: Decision) -> bool:
    if decision.verdict == Verdict.SHORT_BASELINE:  # a real rotation always has some translation
        return decision.reason == Reason.OVERLAP
    return decision.verdict == Verdict.ROTATION and (decision.rotation_deg or 0) >= MIN_ROTATION_DEG
