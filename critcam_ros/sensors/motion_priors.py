"""Combine the sensors with the images' verdict. docs/sensors.md states the rules."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO, Classifier
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.frontend.matching import SUFFICIENT_TRACKED_RATIO
from critcam_ros.geometry import rotations
from critcam_ros.sensors.baseline_confirmation import (
    MIN_CONFIRMING_RATIO,
    TranslationEvidence,
    confirm_baseline,
    suggests_translation,
)
from critcam_ros.sensors.calibration_feed import CalibrationFeed, add_travel_direction
from critcam_ros.sensors.image_motion import is_planar, shows_no_baseline
from critcam_ros.sensors.position_prior import STATIONARITY_WINDOW_NS, DepthEstimator, Displacement, PositionPrior
from critcam_ros.sensors.position_track import SIGNIFICANCE_SIGMAS, Position
from critcam_ros.sensors.sensor_set import SensorSet
from critcam_ros.sensors.status import PriorState

MAX_HOVER_EXTENT_M = 0.1  # while the scene depth is unknown and the image motion is a homography
MAX_REST_EXTENT_M = 0.02  # while it is unknown and the images show parallax
MAX_RESTING_ROTATION_RAD = 0.05  # a larger one may move the camera by its lever arm, and give true parallax
MAX_STATIONARY_SIGMA_M = 0.25  # noisier odometry cannot say that the camera is at rest
MAX_CONTRADICTION_DURATION_NS = 10 * 10**9  # after which parallax outweighs the odometry
MIN_CONFIRMING_DISTANCE_M = 0.25  # while the scene depth is unknown
MIN_FOCAL_RATIO = 0.2  # focal length / longer image side
MAX_FOCAL_RATIO = 50.0
MAX_STATIC_RATIO = 0.1  # displacement / scene depth; a static image contradicts a larger one


class FusedEstimate(NamedTuple):
    """A pair estimate after the comparison with the sensors."""

    estimate: PairEstimate
    is_contradicted: bool = False  # it is `good`, but the odometry is at rest and either may be wrong


class MotionPriors:
    """Call `advance`, `fuse` and `commit` once for each frame, as soon as `sensors.has_samples`."""

    def __init__(self) -> None:
        self.sensors = SensorSet()
        self.position_prior: PositionPrior | None = None  # the most precise one without a fault at the current frame
        self._feed = CalibrationFeed()
        self._depth_estimator = DepthEstimator()
        self._previous_ns = 0
        self._stamp_ns = 0
        self._reference_ns: int | None = None
        self._evidence = TranslationEvidence()
        self._rest_position: Position | None = None  # of the odometry at the first of consecutive contradictions
        self._may_be_occluded = False  # the reference may show an object that has covered the scene

    @property
    def displacement(self) -> Displacement | None:
        """That of `position_prior` from the reference."""
        prior = self.position_prior
        return prior.displacement if prior else None

    @property
    def scene_depth_m(self) -> float | None:
        """The median scene depth at the latest keyframes."""
        return self._depth_estimator.depth_m

    def advance(self, stamp_ns: int) -> None:
        """Start the frame at `stamp_ns`."""
        self._previous_ns = self._stamp_ns
        self._stamp_ns = stamp_ns
        self.sensors.read_samples(stamp_ns)
        for prior in self.sensors.rotation_priors:
            prior.update_calibration(stamp_ns)

    def predict_step_rotation(self) -> np.ndarray | None:
        """Return the gyro's (3, 3) rotation from the previous camera to the current, once the images confirm it."""
        gyro = self.sensors.gyro
        if not (gyro.is_verified and gyro.mounting and gyro.track.last_change_ns > self._previous_ns):
            return None
        vector, is_optical = gyro.predict_rotation(self._previous_ns, self._stamp_ns) or (None, False)
        return rotations.from_vector(-vector) if vector is not None and is_optical else None

    def estimate_camera(self, working_camera: Camera, width: int, height: int) -> Camera | None:
        """Return the centred pinhole camera, for images of that size, that a rotation sensor implies; None if none."""
        for prior in self.sensors.rotation_priors:
            if focal_px := prior.get_focal_px():
                focal_px *= width / working_camera.width
                if MIN_FOCAL_RATIO < focal_px / max(width, height) < MAX_FOCAL_RATIO:
                    return Camera(
                        width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, source="estimate"
                    )
        return None

    def fuse(
        self,
        reference_ns: int | None,
        estimate: PairEstimate,
        camera: Camera,
        classifier: Classifier,
        min_probability: float,
    ) -> FusedEstimate:
        """Return the images' estimate against the reference at `reference_ns`, with what the sensors settle."""
        self._reference_ns = reference_ns
        sensors = self.sensors
        for prior in sensors.position_priors:
            time_offset_ns = sensors.odometry_rotation.time_offset_ns if prior is sensors.odometry_position else 0
            prior.advance(self._stamp_ns, reference_ns, time_offset_ns)
        self._select_position_prior()
        if estimate.matches is None or reference_ns is None:
            return FusedEstimate(estimate)
        self._evidence = self._gather_evidence(reference_ns)
        if estimate.verdict != Verdict.GOOD:
            confirmed = confirm_baseline(estimate, camera, self._evidence, classifier, min_probability)
            return FusedEstimate(confirmed or estimate)
        if not self._is_at_rest(estimate, camera):
            return FusedEstimate(estimate)
        sensors.odometry_position.report_contradiction()
        self._select_position_prior()
        return FusedEstimate(estimate, is_contradicted=True)

    def expects_baseline(self, estimate: PairEstimate, camera: Camera) -> bool:
        """Return whether an apparent rotation may soon be confirmed as translation, which needs complete tracks."""
        is_rotating = math.radians(estimate.features["rotation_deg"]) > MIN_CONFIRMING_RATIO
        return is_rotating and suggests_translation(estimate, camera, self._evidence)

    def commit(self, fused: FusedEstimate, camera: Camera, becomes_reference: bool) -> None:
        """Learn from the frame: the calibration, the scene depth and the sensors' faults."""
        estimate = fused.estimate
        sensors = self.sensors
        if becomes_reference and estimate.verdict != Verdict.GOOD:
            self._depth_estimator = DepthEstimator()  # the view has changed without a measurement of its depth
        self._update_occlusion(estimate, becomes_reference)
        if estimate.matches is None or self._reference_ns is None:
            return
        if sensors.rotation_priors:
            has_moved = self._evidence.has_moved
            stamps_ns = self._evidence.stamps_ns
            self._feed.add_frame(sensors.rotation_priors, stamps_ns, estimate, camera, has_moved, becomes_reference)
        if fused.is_contradicted:
            self._rest_position = self._rest_position or sensors.odometry_position.position
        elif estimate.verdict == Verdict.GOOD and becomes_reference:
            self._commit_keyframe(self._reference_ns, estimate, camera)
        elif estimate.verdict == Verdict.STATIC and shows_no_baseline(estimate):
            self._commit_static_frame()

    def _select_position_prior(self) -> None:
        priors = self.sensors.position_priors
        self.position_prior = next((prior for prior in priors if prior.state == PriorState.OK), None)

    def _update_occlusion(self, estimate: PairEstimate, becomes_reference: bool) -> None:
        """Suspect an occluder from when a reference is replaced with much of it untracked, until the view is static."""
        if self._reference_ns is None:
            return
        if becomes_reference and (
            estimate.matches is None or estimate.matches.tracked_ratio < SUFFICIENT_TRACKED_RATIO
        ):
            self._may_be_occluded = True
        elif estimate.verdict == Verdict.STATIC and self._stamp_ns - self._reference_ns >= STATIONARITY_WINDOW_NS:
            self._may_be_occluded = False

    def _commit_static_frame(self) -> None:
        if not self.sensors.odometry_position.is_repeating:
            self._rest_position = None
        max_distance_m = MAX_STATIC_RATIO * (self.scene_depth_m or math.inf)
        for prior in self.sensors.position_priors:
            prior.report_static_frame()
            displacement = prior.displacement
            if displacement and displacement.distance_m > max(displacement.error_bound_m, max_distance_m):
                prior.report_contradiction()

    def _commit_keyframe(self, reference_ns: int, estimate: PairEstimate, camera: Camera) -> None:
        sensors = self.sensors
        if not sensors.odometry_position.is_repeating:
            self._rest_position = None
        for prior in sensors.position_priors:
            if prior.is_repeating and prior.track.last_change_ns <= reference_ns:
                prior.report_contradiction()
        self._select_position_prior()
        source = self.position_prior
        if source and source.displacement and not source.is_repeating:
            self._depth_estimator.add_keyframe(source.displacement, estimate.baseline, source.track.errors.is_coarse)
            if source is sensors.odometry_position:
                add_travel_direction(sensors.odometry_rotation, reference_ns, estimate, camera, source.displacement)

    def _is_at_rest(self, estimate: PairEstimate, camera: Camera) -> bool:
        """Return whether the odometry rules out the baseline of a `good` estimate. GPS is too coarse to do so."""
        odometry = self.sensors.odometry_position
        displacement = odometry.travel
        if displacement is None or odometry.state == PriorState.JUMPING:
            return False
        is_homography = is_planar(estimate, camera)
        if not is_homography:
            rotation = self.sensors.odometry_rotation.track.get_rotation(*self._evidence.stamps_ns)
            if rotation and math.hypot(*rotation) > MAX_RESTING_ROTATION_RAD:
                return False
        if self._rest_position:
            if not is_homography and self._stamp_ns - self._rest_position.stamp_ns > MAX_CONTRADICTION_DURATION_NS:
                return False
            # A slow motion adds up over the bridges until it ends the contradiction.
            total = odometry.measure_displacement(self._rest_position)
            displacement = max(displacement, total or displacement, key=lambda value: value.distance_m)
        max_extent_m = MAX_HOVER_EXTENT_M if is_homography else MAX_REST_EXTENT_M
        if depth_m := self.scene_depth_m:
            max_critical_m = MAX_CRITICAL_RATIO * depth_m
            if displacement.distance_m + displacement.sigma_m < max_critical_m:
                return True
            if displacement.sigma_m > max_critical_m:
                return False
            max_extent_m = min(max_extent_m, max_critical_m)
        noise_bound_m = SIGNIFICANCE_SIGMAS * displacement.sigma_m
        if displacement.sigma_m > MAX_STATIONARY_SIGMA_M or displacement.distance_m > max_extent_m + noise_bound_m:
            return False
        extent = odometry.measure_recent_extent()
        return extent is not None and extent[0] < math.hypot(max_extent_m, SIGNIFICANCE_SIGMAS * extent[1])

    def _gather_evidence(self, reference_ns: int) -> TranslationEvidence:
        sensors = self.sensors
        prior = self.position_prior
        travel = prior.travel if prior else None
        depth_m = self.scene_depth_m
        min_distance_m = MIN_CONFIRMING_RATIO * depth_m if depth_m else MIN_CONFIRMING_DISTANCE_M
        has_moved = prior is not None and prior.has_moved(min_distance_m)
        is_verified = has_moved and prior is sensors.odometry_position and sensors.odometry_rotation.is_verified
        return TranslationEvidence(
            has_moved,
            travel.distance_m / depth_m if is_verified and travel and depth_m else 0.0,
            sensors.odometry_position not in sensors.position_priors and not self._may_be_occluded,
            sensors.rotation_priors,
            (reference_ns, self._stamp_ns),
        )
