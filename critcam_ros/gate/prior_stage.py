"""The steps of the per-frame pipeline that use the sensors. They do nothing until a sample has been added."""

from __future__ import annotations

from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import Classifier
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.config.mounting import parse_mounting
from critcam_ros.gate.decision import Action, Reason, Selection
from critcam_ros.gate.policy import KeyframePolicy
from critcam_ros.gate.results import Observation
from critcam_ros.gate.survey_spacing import DistanceLimit, apply_min_distance
from critcam_ros.sensors.motion_priors import FusedEstimate, MotionPriors

MIN_LOG_FOCAL_UPDATE = 0.06


class PriorStage:
    """For each frame, call `start_frame`, `fuse`, `propose`, `adjust_selection`, `commit` and `get_decision_fields`."""

    def __init__(self, config: GateConfig) -> None:
        self._priors = MotionPriors()
        self.sensors = self._priors.sensors
        self._distance_limit = DistanceLimit()
        self._is_active = False  # fixed for a frame, although another thread may add the first sample during it
        self._fused = FusedEstimate(PairEstimate())
        self._is_distance_due = False
        self._estimated_camera: Camera | None = None
        self.reconfigure(config)

    def reconfigure(self, config: GateConfig) -> None:
        """Apply `config.mounting`."""
        self.sensors.set_configured_mounting(parse_mounting(config.mounting) if config.mounting else None)

    def start_frame(self, stamp_ns: int) -> None:
        """Read the samples that the frame may use."""
        self._is_active = self.sensors.has_samples
        if self._is_active:
            self._priors.advance(stamp_ns)

    def predict_step_rotation(self, camera: Camera) -> np.ndarray | None:
        """Return the gyro's (3, 3) rotation from the previous frame, if it and the focal length are reliable."""
        return self._priors.predict_step_rotation() if self._is_active and camera.source != "guess" else None

    def fuse(self, observation: Observation, classifier: Classifier, min_probability: float) -> Observation:
        """Return the observation with the verdict that follows from both the images and the sensors."""
        if not self._is_active:
            return observation
        view, timing, reference, estimate = observation
        reference_ns = reference.stamp_ns if reference else None
        self._fused = self._priors.fuse(reference_ns, estimate, view.camera, classifier, min_probability)
        return Observation(view, timing, reference, self._fused.estimate)

    def propose(self, policy: KeyframePolicy, observation: Observation, config: GateConfig) -> Selection:
        """Return the policy's proposal under `min_distance` and `max_distance`."""
        if not (self._is_active and (config.min_distance or config.max_distance)):
            self._is_distance_due = False
            return policy.propose(observation, config)
        prior = self._priors.position_prior
        proposal = policy.propose(observation, apply_min_distance(config, observation.estimate, prior))
        is_due = bool(config.max_distance) and self._distance_limit.is_due(prior, config.max_distance)
        self._is_distance_due = is_due and proposal.action == Action.REJECT
        if is_due and proposal.reason in (Reason.NEAR, Reason.BLURRED):
            return Selection(Action.KEYFRAME, Reason.BASELINE)
        if self._is_distance_due:
            policy.force_acceptance()
        return proposal

    def adjust_selection(self, selection: Selection) -> Selection:
        """Return the final selection. A keyframe that the odometry contradicts is still accepted, as a bridge."""
        if self._fused.is_contradicted and selection.action == Action.KEYFRAME:
            return Selection(Action.BRIDGE, Reason.CONTRADICTED)
        if self._is_distance_due and selection.reason == Reason.FORCED:
            return Selection(Action.BRIDGE, Reason.INTERVAL)
        return selection

    def commit(self, observation: Observation, selection: Selection) -> None:
        """Update the calibration and the scene depth from the frame."""
        if self._is_active:
            self._priors.commit(self._fused, observation.view.camera, selection.becomes_reference)
            if selection.action != Action.REJECT:
                self._distance_limit.restart(self._priors.position_prior)

    def get_decision_fields(self, stamp_ns: int, is_against_reference: bool) -> dict[str, Any]:
        """Return the fields of the frame's Decision that the sensors set, by name."""
        if not self._is_active:
            return {}
        displacement = self._priors.displacement
        fields = {
            "baseline_m": displacement.distance_m if displacement and is_against_reference else None,
            "scene_depth_m": self._priors.scene_depth_m if self._priors.position_prior else None,
            "pose": self.sensors.get_pose(stamp_ns),
            "sensors": self.sensors.get_statuses(stamp_ns),
        }
        if self._fused.is_contradicted:
            return fields | {"verdict": Verdict.UNKNOWN, "rejected_by": Rejection.POSITION}
        return fields

    def expects_baseline(self, estimate: PairEstimate, camera: Camera) -> bool:
        """Return whether the next frame needs complete tracks, because the sensors may overrule a rotation."""
        return self._is_active and self._priors.expects_baseline(estimate, camera)

    def estimate_camera(self, working_camera: Camera, width: int, height: int) -> Camera | None:
        """Return the camera that the rotation sensors imply for an unknown lens, at that image size; None if none."""
        if working_camera.source not in ("guess", "estimate"):
            self._estimated_camera = None
        elif camera := self._priors.estimate_camera(working_camera, width, height):
            previous = self._estimated_camera
            if not previous or abs(np.log(camera.focal / previous.focal)) > MIN_LOG_FOCAL_UPDATE:
                self._estimated_camera = camera
        return self._estimated_camera
