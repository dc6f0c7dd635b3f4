"""The gate's output for one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.sensors.status import FramePose, SensorStatus
from critcam_ros.stamps import format_stamp
from critcam_ros.string_enum import StringEnum


class Action(StringEnum):
    KEYFRAME = "keyframe"
    BRIDGE = "bridge"
    REJECT = "reject"


class Reason(StringEnum):
    BASELINE = "baseline"
    FIRST = "first"
    OVERLAP = "overlap"
    BLIND = "blind"
    INTERVAL = "interval"
    FORCED = "forced"
    CONTRADICTED = "contradicted"
    CRITICAL = "critical"
    NEAR = "near"
    BLURRED = "blurred"
    REDUNDANT = "redundant"
    TEXTURELESS = "textureless"
    LOST = "lost"
    UNREADABLE = "unreadable"
    BUDGET = "budget"


REASON_DESCRIPTIONS = {
    Reason.BASELINE: "keyframe: good, with the sharpness and baseline that the preset requires",
    Reason.FIRST: "bridge: the first frame of a segment",
    Reason.OVERLAP: "keyframe or bridge: accepted before the overlap with the reference is lost",
    Reason.BLIND: "bridge: no geometry could be estimated for `blind_interval`",
    Reason.INTERVAL: "bridge: no frame was accepted for `max_interval` or `max_distance`",
    Reason.FORCED: "bridge: requested through `force_keyframe`",
    Reason.CONTRADICTED: "bridge: the images show a baseline, but the odometry is at rest",
    Reason.CRITICAL: "reject: a critical configuration, with too little baseline",
    Reason.NEAR: "reject: good, but the baseline ratio is below `min_baseline`, or the distance below `min_distance`",
    Reason.BLURRED: "reject: good, but the sharpness is below `min_sharpness`",
    Reason.REDUNDANT: "reject: revisits a buffered keyframe, which becomes the reference",
    Reason.TEXTURELESS: "reject: too few corners, as with a lens cap, fog or a white wall",
    Reason.LOST: "reject: the frame does not match the reference",
    Reason.UNREADABLE: "reject: the frame could not be decoded",
    Reason.BUDGET: "any action: omitted or added to meet `--count`",
}
DECISION_COLUMNS = (
    *("frame", "stamp", "reference", "segment", "verdict", "action", "reason", "probability", "solved", "overlap"),
    *("sharpness", "inliers", "parallax_deg", "R", "R_mean", "K", "V", "S", "D"),
    *("acceptance", "rotation_deg", "forward", "progress", "rejected_by", "baseline_m", "scene_depth_m"),
)


class Selection(NamedTuple):
    """The keyframe policy's choice for one frame."""

    action: Action
    reason: Reason

    @property
    def becomes_reference(self) -> bool:
        return self.action == Action.KEYFRAME or self.reason in (Reason.FIRST, Reason.OVERLAP, Reason.CONTRADICTED)


@dataclass(frozen=True)
class Decision:
    """The verdict on a frame's geometry and the action taken. A value that was not measured is None."""

    frame: int
    stamp_ns: int
    reference: int | None = None
    reference_stamp_ns: int | None = None
    segment: int = 0
    verdict: Verdict = Verdict.UNKNOWN
    action: Action = Action.REJECT
    reason: Reason = Reason.LOST
    probability: float | None = None  # of `good`
    solved: bool = False
    overlap: float | None = None  # fraction of the reference that is visible in this frame
    sharpness: float | None = None
    inliers: int | None = None
    parallax_deg: float | None = None  # median residual of the best pure rotation
    R: float | None = None
    R_mean: float | None = None
    K: float | None = None
    V: float | None = None
    S: float | None = None
    D: float | None = None
    acceptance: float | None = None  # fraction of the correspondences that pass the self-consistency test
    rotation_deg: float | None = None
    forward: float | None = None  # component of the unit translation along the optical axis, 0 to 1
    progress: float | None = None  # approximate fraction of the baseline that the next keyframe needs, 0 to 1
    rejected_by: Rejection | None = None  # the stage or rule behind a critical verdict
    baseline_m: float | None = None  # distance from the reference, by odometry or GPS
    scene_depth_m: float | None = None  # `baseline_m` / the baseline ratio, at the latest keyframes
    pose: FramePose | None = None  # None without odometry near the stamp
    sensors: tuple[SensorStatus, ...] = ()  # one for each sensor that has given a sample

    @property
    def accepted(self) -> bool:
        return self.action != Action.REJECT

    @property
    def becomes_reference(self) -> bool:
        return Selection(self.action, self.reason).becomes_reference

    def to_row(self) -> dict[str, str]:
        """Return the decision as text, keyed by DECISION_COLUMNS."""
        return {
            name: format_stamp(self.stamp_ns) if name == "stamp" else format_value(getattr(self, name))
            for name in DECISION_COLUMNS
        }


def format_value(value: object) -> str:
    """Return the text of a CSV cell: five significant digits for a float, 0 or 1 for a bool, empty for None."""
    if isinstance(value, float):
        return f"{value:.5g}"
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
