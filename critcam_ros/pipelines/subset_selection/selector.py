"""Select `count` sharp frames that are spread over the whole sequence, from the gate's results alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.export.path_length import MIN_STEP_LENGTH
from critcam_ros.gate.decision import Action, Decision, Reason
from critcam_ros.gate.keyframe_graph import KeyframeGraph
from critcam_ros.gate.results import FrameResult
from critcam_ros.pipelines.subset_selection.candidates import Candidate, CandidateCollector
from critcam_ros.pipelines.subset_selection.chains import find_even_chain
from critcam_ros.pipelines.subset_selection.costs import CRITICAL_FRAME_COST, compute_blur_costs

MAX_REJECTED_CANDIDATES_PER_FRAME = 24  # of `count`


@dataclass(frozen=True)
class Subset:
    """The selected frames. Both mappings are keyed by frame number, in increasing order."""

    decisions: dict[int, Decision]  # all accepted
    cameras: dict[int, Camera | None]

    def update_decision(self, decision: Decision) -> Decision:
        """Return the gate's decision as the selection changes it. A changed decision has the reason `budget`."""
        if decision.frame in self.decisions:
            return self.decisions[decision.frame]
        return replace(decision, action=Action.REJECT, reason=Reason.BUDGET) if decision.accepted else decision


class SubsetSelector:
    """Call `add_result` with `gate.last_result` after every frame, and then `select_frames` once.

    Args:
        count: The number of frames. Fewer are selected only if the sequence has fewer distinct views.
        even: Space the frames by the change of view alone. Otherwise they are also denser where tracks are lost.
    """

    def __init__(self, count: int, even: bool = False) -> None:
        self._count = count
        self._collector = CandidateCollector(MAX_REJECTED_CANDIDATES_PER_FRAME * count, uses_tracks=not even)

    def add_result(self, result: FrameResult, camera: Camera | None) -> None:
        """Consider one frame. `camera` is returned with it if it is selected."""
        self._collector.add_result(result, camera)

    def select_frames(self, graph: KeyframeGraph | None = None) -> Subset:
        """Return the subset. If the gate's `graph` is given, the selected frames that it lacks are added to it."""
        selected = select_even_candidates(self._collector.finish(), self._count)
        for candidate in selected:
            if graph and candidate.leaf_edge:
                graph.add_leaf(candidate.decision, candidate.leaf_edge)
        return Subset(
            {candidate.decision.frame: _accept_decision(candidate.decision) for candidate in selected},
            {candidate.decision.frame: candidate.camera for candidate in selected},
        )


def enable_graph(config: GateConfig) -> GateConfig:
    """Return `config` with a pose graph, which gives the poses of a subset."""
    return replace(config, graph="observe") if config.graph == "off" else config


def select_even_candidates(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """Return at most `count` of the candidates, in order: evenly spaced along the path, and sharp."""
    if len(candidates) <= count:
        return list(candidates)
    positions = np.maximum.accumulate([candidate.position for candidate in candidates])
    steps = np.maximum(np.diff(positions, prepend=positions[0]), MIN_STEP_LENGTH)
    # No selection can shorten a step that exceeds the mean gap, so such a step is clipped and attracts no frames.
    lengths_without_longest = np.cumsum(np.sort(steps))[::-1][:count]
    mean_gap = np.min(lengths_without_longest / np.arange(count, 0, -1))
    decisions = [candidate.decision for candidate in candidates]
    is_critical = np.array([not decision.accepted and decision.verdict != Verdict.GOOD for decision in decisions])
    frame_costs = compute_blur_costs(decisions) + CRITICAL_FRAME_COST * is_critical
    indices = find_even_chain(np.cumsum(np.minimum(steps / mean_gap, 1)), frame_costs, count)
    return [candidates[index] for index in indices]


def _accept_decision(decision: Decision) -> Decision:
    if decision.accepted:
        return decision
    action = Action.KEYFRAME if decision.verdict == Verdict.GOOD else Action.BRIDGE
    return replace(decision, action=action, reason=Reason.BUDGET)
