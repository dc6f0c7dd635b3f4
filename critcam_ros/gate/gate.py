"""The gate: one immediate, final decision for each frame."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.early_exit import EarlyExit
from critcam_ros.classification.pair_classification import PairEstimate, classify_matches
from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.classification.zoom_detection import ZoomDetector
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.preprocessing import Preprocessor
from critcam_ros.frontend.view import View
from critcam_ros.gate.clock import MIN_PHOTO_SPACING_S, FrameClock, FrameTiming
from critcam_ros.gate.decision import Action, Decision, Reason, Selection
from critcam_ros.gate.keyframe_buffer import Keyframe, KeyframeBuffer
from critcam_ros.gate.lens_estimation import LensEstimator
from critcam_ros.gate.policy import KeyframePolicy, compute_progress
from critcam_ros.gate.prior_stage import PriorStage
from critcam_ros.gate.reference_tracker import ReferenceTracker
from critcam_ros.gate.results import FrameResult, Observation
from critcam_ros.sensors.samples import Sample
from critcam_ros.sensors.status import FramePose
from critcam_ros.stamps import resolve_stamp_ns

if TYPE_CHECKING:
    from critcam_ros.gate.keyframe_graph import KeyframeGraph
    from critcam_ros.pose_graph.revisits import RevisitSearch


class Gate:
    """Selects keyframes from a stream. Without a camera it uses `config.fov_deg` or a guess. Not thread-safe."""

    def __init__(self, camera: Camera | None = None, config: GateConfig | None = None) -> None:
        self.config = config or GateConfig()
        self.graph: KeyframeGraph | None = None
        self.last_result: FrameResult | None = None
        self._classifier = load_classifier(self.config.model)
        self._preprocessor = Preprocessor.from_config(camera, self.config)
        self._clock = FrameClock()
        self._lens_estimator = LensEstimator()
        self._working_camera: Camera | None = None  # of the last readable frame
        self._early_exit: EarlyExit | None = None
        self._segment = -1
        self._priors = PriorStage(self.config)
        self.reset()

    @property
    def camera(self) -> Camera | None:
        """The camera in use. Unless it is a calibration, it may be an estimate from the frames so far."""
        return self._preprocessor.camera

    @property
    def keyframes(self) -> tuple[Keyframe, ...]:
        """The last `buffer_size` references, oldest first."""
        return tuple(self._buffer)

    def process(self, image: np.ndarray, stamp: float | None = None, *, stamp_ns: int | None = None) -> Decision:
        """Return the decision on one frame. Invalid input raises InputError and leaves the gate unchanged.

        Args:
            image: (height, width) grey or (height, width, 3 or 4) BGR or BGRA; uint8 or uint16.
            stamp: The capture time in seconds.
            stamp_ns: The capture time in nanoseconds, instead of `stamp`.
        """
        stamp_ns = resolve_stamp_ns(stamp, stamp_ns)
        view = self._preprocessor.make_view(image)
        timing = self._clock.advance(stamp_ns, image.shape[:2], self._tracker.has_wide_steps)
        self._propagate_intrinsics(view)
        self._priors.start_frame(stamp_ns)
        threshold = self._policy.compute_probability_threshold(view.camera, timing.interval_s, self.config)
        observation = self._priors.fuse(self._observe(view, timing, threshold), self._classifier, threshold)
        proposal = self._priors.propose(self._policy, observation, self.config)
        search = self._search_graph(observation, proposal)
        selection = self._policy.select(observation, proposal, search.revisit if search else None, self.config)
        selection = self._priors.adjust_selection(selection)
        self._priors.commit(observation, selection)
        result = self._make_result(observation, proposal, search, selection)
        self._commit(observation, search, result)
        return result.decision

    def add_sample(self, sample: Sample) -> None:
        """Queue a sample of odometry, gyro, GPS, gimbal or mounting. Unlike the other methods, it is thread-safe.

        Before `process`, add the samples stamped up to SAMPLE_LOOKAHEAD_NS after the image, as far as they exist.
        Later ones, up to some seconds, do no harm: they are held back until their frame.
        """
        self._priors.sensors.add_sample(sample)

    def get_pose(self, stamp_ns: int) -> FramePose | None:
        """Return `Decision.pose` of a recent frame again, from the samples added so far. It changes no decision."""
        return self._priors.sensors.get_pose(stamp_ns)

    def unreadable(self, stamp_ns: int) -> Decision:
        """Count a frame that could not be decoded, and return its decision."""
        reference = self._tracker.get_reference(self._buffer)
        decision = Decision(
            frame=self._clock.skip(),
            stamp_ns=stamp_ns,
            reference=reference.frame if reference else None,
            reference_stamp_ns=reference.stamp_ns if reference else None,
            segment=max(self._segment, 0),
            reason=Reason.UNREADABLE,
        )
        self.last_result = FrameResult(decision, None, None, PairEstimate(), self._classifier, self.graph)
        return decision

    def force_keyframe(self) -> None:
        """Accept the next frame: as a keyframe if it qualifies, else as a bridge."""
        self._policy.force_acceptance()

    def set_camera(self, camera: Camera | None) -> None:
        """Change the intrinsics. From one calibration to another is a zoom; any other change corrects past frames."""
        if camera != self._preprocessor.stated_camera:
            self._lens_estimator = LensEstimator()
        self._preprocessor.set_camera(camera)

    def reconfigure(self, config: GateConfig) -> None:
        """Change parameters and keep the state. An invalid model or mask raises InputError and changes nothing."""
        previous = self.config
        classifier = self._classifier if config.model == previous.model else load_classifier(config.model)
        if (config.mask, config.fov_deg) != (previous.mask, previous.fov_deg):
            self._preprocessor.reconfigure(config)
        self.config = config
        self._classifier = classifier
        self._priors.reconfigure(config)
        if config.min_overlap != previous.min_overlap:
            self._early_exit = None
        if config.graph != previous.graph:
            self._replace_graph()
        self._evict_keyframes()

    def reset(self) -> None:
        """Discard the keyframes. The next textured frame starts a new segment; frame numbers continue."""
        self._buffer = KeyframeBuffer()
        self._tracker = ReferenceTracker()
        self._policy = KeyframePolicy()
        self._zoom_detector = ZoomDetector()
        self._early_exit = None
        self._preprocessor.reset_bit_depth()
        self._replace_graph()

    def close(self) -> None:
        """After the last frame, free the memory that an offline graph needs only for matching."""
        if self.graph:
            self.graph.close()

    def _propagate_intrinsics(self, view: View) -> None:
        """Pass corrected intrinsics on to the stored keyframes."""
        previous = self._working_camera
        self._working_camera = view.camera
        if not previous or previous is view.camera or (previous.height, previous.width) != view.image.shape:
            return
        if self._preprocessor.is_correction_of(previous):
            self._buffer.correct_camera(previous, view.camera)
            if self.graph:
                self.graph.update_cameras(self._buffer.get_views())

    def _observe(self, view: View, timing: FrameTiming, threshold: float) -> Observation:
        """Track the reference and classify the frame against it, at the cheapest stage that is conclusive."""
        early_exit = self._early_exit
        reference = self._tracker.get_reference(self._buffer)
        is_enabled = self.config.shortcuts and self._classifier.screening_model
        is_video = timing.spacing_s < MIN_PHOTO_SPACING_S
        if is_enabled and is_video and reference and early_exit and early_exit.tracker is self._tracker.tracker:
            estimate = early_exit.classify(view, timing.spacing_s)
            if estimate:
                return Observation(view, timing, reference, estimate)
        self._early_exit = None
        step_rotation = self._priors.predict_step_rotation(view.camera)
        reference, matches, readout_rotation_rad = self._tracker.track(view, self._buffer, timing, step_rotation)
        if not reference:
            return Observation(view, timing, None, PairEstimate())
        estimate = classify_matches(
            reference.view, view, matches, self._classifier, threshold, self.config.shortcuts, readout_rotation_rad
        )
        return Observation(view, timing, reference, self._zoom_detector.filter_estimate(reference.view, estimate))

    def _search_graph(self, observation: Observation, proposal: Selection) -> RevisitSearch | None:
        """With `graph: decide`, match a proposed reference against earlier keyframes, which it may revisit."""
        if not (self.graph and self.config.graph == "decide" and proposal.becomes_reference):
            return None
        view, timing, reference, estimate = observation
        # An overlap bridge connects consecutive accepted frames through a turn, which an earlier keyframe does not.
        views = {} if proposal == Selection(Action.BRIDGE, Reason.OVERLAP) else self._buffer.get_views()
        return self.graph.search(timing.frame, view, reference, estimate, views, self._classifier, self.config)

    def _make_result(
        self, observation: Observation, proposal: Selection, search: RevisitSearch | None, selection: Selection
    ) -> FrameResult:
        view, timing, reference, estimate = observation
        starts_segment = proposal.reason == Reason.FIRST
        if starts_segment and search and search.revisit:  # the graph has relocalized the frame
            starts_segment = False
            reference = self._buffer[search.revisit.frame]
            estimate = search.revisit.estimate
        elif starts_segment:
            reference = None
        prior_fields = self._priors.get_decision_fields(timing.stamp_ns, reference is observation.reference)
        decision = Decision(
            frame=timing.frame,
            stamp_ns=timing.stamp_ns,
            reference=reference.frame if reference else None,
            reference_stamp_ns=reference.stamp_ns if reference else None,
            segment=max(self._segment + starts_segment, 0),
            action=selection.action,
            reason=selection.reason,
            probability=estimate.probability,
            solved=estimate.geometry is not None,
            sharpness=view.sharpness,
            progress=compute_progress(self.config, estimate),
            **{"verdict": estimate.verdict, **estimate.get_measurements(), **prior_fields},
        )
        reference_view = reference.view if reference else None
        return FrameResult(decision, view, reference_view, estimate, self._classifier, self.graph)

    def _commit(self, observation: Observation, search: RevisitSearch | None, result: FrameResult) -> None:
        """Apply a frame's result to the buffer, the graph, the tracker and the intrinsics."""
        view, _, reference, estimate = observation
        self.last_result = result
        if reference:
            self._buffer.push(reference)  # relocalization may have chosen an older keyframe
        if search and search.revisit:
            revisited = self._buffer[search.revisit.frame]
            self._buffer.push(revisited)
            self._tracker.resume(revisited, view, search.revisit.matches)
        elif result.decision.becomes_reference:
            self._add_keyframe(view, estimate, result.decision, search)
            self._update_intrinsics(observation)
        elif estimate.pair_features and self._tracker.tracker:
            # A bridge that is overdue for lack of texture needs a complete set of matches.
            is_stable = estimate.verdict != Verdict.GOOD and not self._policy.is_losing_reference
            is_stable = is_stable and not self._priors.expects_baseline(estimate, view.camera)
            self._early_exit = EarlyExit(self._tracker.tracker, view, estimate) if is_stable else None

    def _add_keyframe(
        self, view: View, estimate: PairEstimate, decision: Decision, search: RevisitSearch | None
    ) -> None:
        judgement = estimate if estimate.matches else None
        keyframe = Keyframe(decision.frame, decision.stamp_ns, decision.segment, view, judgement, decision)
        self._segment = decision.segment
        self._buffer.push(keyframe)
        self._evict_keyframes()
        if self.graph and search:
            self.graph.insert(keyframe, search, self._buffer.get_views())
        elif self.graph:
            self.graph.submit(keyframe, self._buffer.get_views(), self._classifier)
        self._tracker.start(keyframe, keep_velocity=judgement is not None)
        if decision.rejected_by not in (Rejection.IMAGE_WARP, Rejection.POSITION):
            has_baseline = decision.action == Action.KEYFRAME
            self._zoom_detector = ZoomDetector.from_keyframe(estimate) if has_baseline else ZoomDetector()

    def _update_intrinsics(self, observation: Observation) -> None:
        view, timing, reference, estimate = observation
        if reference and estimate.matches and view.camera.source != "calibration":
            self._lens_estimator.add_pair(reference.view, view, estimate)
            height, width = timing.image_shape
            camera = self._lens_estimator.get_camera(width, height)
            self._preprocessor.set_estimated_camera(camera or self._priors.estimate_camera(view.camera, width, height))

    def _evict_keyframes(self) -> None:
        self._buffer.evict(self.config.buffer_size)

    def _replace_graph(self) -> None:
        keeps_all = bool(self.graph and self.graph.keeps_all)
        self.close()
        self.graph = None
        if self.config.graph != "off":
            from critcam_ros.gate.keyframe_graph import KeyframeGraph  # deferred: `graph: off` needs none of it

            self.graph = KeyframeGraph()
            if keeps_all:
                self.graph.keep_all()
