"""The classes of two-view geometry."""

from critcam_ros.string_enum import StringEnum


class Verdict(StringEnum):
    """The geometry of a frame against its reference. The baseline ratio is baseline / median scene depth."""

    GOOD = "good"
    SHORT_BASELINE = "short_baseline"
    ROTATION = "rotation"
    STATIC = "static"
    UNKNOWN = "unknown"


class Rejection(StringEnum):
    """The stage or rule that found a frame critical."""

    ROTATION_FIT = "rotation_fit"  # a pure rotation explains the matches to within the noise
    SCREENING = "screening"  # the screening model's probability is far below the threshold
    CLASSIFIER = "classifier"
    LENS = "lens"  # the classifier, where a pan or zoom of an unknown lens looks the same as translation over a plane
    BASELINE_BOUND = "baseline_bound"  # the measured baseline is too short for the probability
    MOVING_OBJECT = "moving_object"  # all the parallax is on one flat, compact region before a background without any
    IMAGE_WARP = "image_warp"  # the apparent motion has no parallax, in a scene known to have depth
    POSITION = "position"  # the odometry is at rest, although the images show a baseline


VERDICTS = tuple(Verdict)
CRITICAL_VERDICTS = (Verdict.SHORT_BASELINE, Verdict.ROTATION, Verdict.STATIC)
MIN_ROTATION_DEG = 0.5


def classify_zero_baseline(rotation_deg: float) -> Verdict:
    """Return `rotation` or `static` for a pair without baseline."""
    return Verdict.ROTATION if rotation_deg >= MIN_ROTATION_DEG else Verdict.STATIC
