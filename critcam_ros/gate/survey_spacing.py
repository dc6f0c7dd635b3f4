"""Apply `min_distance` and `max_distance`."""

from __future__ import annotations

from dataclasses import replace

from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import MAX_BASELINE_RATIO, GateConfig
from critcam_ros.sensors.position_prior import PositionPrior
from critcam_ros.sensors.position_track import SIGNIFICANCE_SIGMAS, Position


def apply_min_distance(config: GateConfig, estimate: PairEstimate, prior: PositionPrior | None) -> GateConfig:
    """Return `config` with the `min_baseline` that `min_distance` amounts to for this frame.

    The keyframe policy then postpones the keyframe, and still accepts one in time to save the overlap.
    """
    displacement = prior.displacement if prior else None
    if not (prior and displacement and estimate.verdict == Verdict.GOOD) or prior.is_repeating:
        return config
    if not 0 < displacement.distance_m < config.min_distance:
        return config
    ratio = min(estimate.baseline * config.min_distance / displacement.distance_m, MAX_BASELINE_RATIO)
    return replace(config, min_baseline=max(config.min_baseline, ratio))


class DistanceLimit:
    """Tells when the next frame would lie more than `max_distance` from the last accepted one."""

    def __init__(self) -> None:
        self._prior: PositionPrior | None = None
        self._accepted_position: Position | None = None
        self._distance_m = 0.0  # of the previous frame from it

    def is_due(self, prior: PositionPrior | None, max_distance_m: float) -> bool:
        """Return whether the current frame must be accepted. Call it once for each frame."""
        displacement = prior.measure_displacement(self._accepted_position) if prior and prior is self._prior else None
        if displacement is None:
            self.restart(prior)
            return False
        step_m = max(displacement.distance_m - self._distance_m, 0.0)
        self._distance_m = displacement.distance_m
        exceeds_noise = displacement.distance_m > SIGNIFICANCE_SIGMAS * displacement.sigma_m
        return exceeds_noise and displacement.distance_m + step_m > max_distance_m

    def restart(self, prior: PositionPrior | None) -> None:
        """Measure the distance from the current frame."""
        self._prior = prior
        self._accepted_position = prior.position if prior else None
        self._distance_m = 0.0
