"""The intermediate and final results of the per-frame pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from critcam_ros.classification.classifier import Classifier
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.frontend.view import View
from critcam_ros.gate.clock import FrameTiming
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.keyframe_buffer import Keyframe

if TYPE_CHECKING:
    from critcam_ros.gate.keyframe_graph import KeyframeGraph


class Observation(NamedTuple):
    """A frame and its geometry against the reference."""

    view: View
    timing: FrameTiming
    reference: Keyframe | None
    estimate: PairEstimate


class FrameResult(NamedTuple):
    """A decision with the data behind it, for displays. It may be read from any thread."""

    decision: Decision
    view: View | None  # None for an unreadable frame
    reference_view: View | None
    estimate: PairEstimate  # from `reference_view` to `view`
    classifier: Classifier
    graph: KeyframeGraph | None
