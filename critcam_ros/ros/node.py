"""The `critcam` node. One thread receives, processes and publishes; rendering and recording have their own threads."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from critcam_ros.camera.selection import CameraSelector
from critcam_ros.errors import InputError
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.gate import Gate
from critcam_ros.io.frames import Frame
from critcam_ros.io.video.packet_stream import CORRUPT_FRAME_ERROR
from critcam_ros.pipelines.frame_processing import FrameProcessor, select_saved_camera
from critcam_ros.ros.calibration import CalibrationSource
from critcam_ros.ros.companions import CompanionForwarder
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.diagnostics.health import HealthReporter
from critcam_ros.ros.downlink import DownlinkPublisher
from critcam_ros.ros.frame_queue import QUEUE_DEPTHS, FrameQueue
from critcam_ros.ros.image_input import ImageInput, ReceivedFrame
from critcam_ros.ros.keyframe_poses import KeyframePosePublisher
from critcam_ros.ros.parameters import NodeParameters, add_parameter_callback, declare_node_parameters
from critcam_ros.ros.priors import PriorInput
from critcam_ros.ros.publishers import DecisionPublisher
from critcam_ros.ros.recording import LiveRecorder
from critcam_ros.ros.subscription import NO_PUBLISHER_EVENT_CALLBACKS, resolve_topic
from critcam_ros.ros.visualization.display import Display
from critcam_ros.sensors.messages import normalize_frame_id

MAX_BACKLOG_CALLBACK_S = 0.1  # with `queue: all`; timers, services and signals are handled between the callbacks
BACKLOG_PERIOD_S = 0.05  # of the timer that runs while frames or their poses are queued
END_OF_VIDEO_TIMEOUT_S = 1.5  # with `queue: all`
DISCOVERY_PERIOD_S = 0.1
DIAGNOSTICS_PERIOD_S = 1.0


class GateNode(Node):
    """Runs a gate on an image topic. `options` are those of rclpy's Node."""

    def __init__(self, **options: Any) -> None:
        super().__init__("critcam", automatically_declare_parameters_from_overrides=True, **options)
        self._config = config = declare_node_parameters(self)
        image_topic = self.resolve_topic_name("image")
        queue_depth = QUEUE_DEPTHS[config.queue]
        self._is_enabled = not config.start_paused
        self._gate = Gate(config=config.gate_config)
        self._frame_processor = FrameProcessor(self._gate)
        self._fault_log = fault_log = FaultLog(self.get_logger())
        self._publisher = DecisionPublisher(self)
        camera_selector = _make_camera_selector(config, image_topic)
        self._calibration = CalibrationSource(self, image_topic, camera_selector, queue_depth, fault_log)
        self._image_input = ImageInput(self, image_topic, queue_depth, self._receive_frames)
        self._image_subscription = self._image_input.subscription
        self._priors = PriorInput(self, self._gate, config, fault_log)
        self._queue = FrameQueue(config.queue, self._calibration, self._priors)
        self._poses = KeyframePosePublisher(self, self._priors)
        self._recorder = LiveRecorder(self, self._priors.gps, fault_log)
        self._companions = [
            CompanionForwarder(
                self, resolve_topic(self, name), queue_depth, config.companion_tolerance, self._recorder, fault_log
            )
            for name in config.companions.replace(",", " ").split()
        ]
        self._health = HealthReporter(self, self._image_input, fault_log)
        self._display = Display(self, fault_log)
        self._downlink = DownlinkPublisher(self, fault_log)
        self._recorder.start_initial_run(config.record, config.gate_config, image_topic)

        self.create_service(Trigger, "~/reset", self._handle_reset)
        self.create_service(Trigger, "~/force_keyframe", self._handle_force_keyframe)
        self.create_service(SetBool, "~/enable", self._handle_enable)
        add_parameter_callback(self, self._apply_parameters)
        # Diagnostics are needed most when simulated time does not advance.
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._discovery_timer = self.create_timer(DISCOVERY_PERIOD_S, self._update_subscriptions, clock=steady_clock)
        self._backlog_timer = self.create_timer(BACKLOG_PERIOD_S, self._resume_backlog, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)
        self._log_calibration_source()

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        """Omit the default event handlers, which the executor would add to its wait set for every frame."""
        return super().create_publisher(*arguments, **{"event_callbacks": NO_PUBLISHER_EVENT_CALLBACKS, **options})

    def destroy_node(self) -> None:
        if self._queue:
            self.get_logger().warning(f"shutting down with {len(self._queue)} received frames not processed")
        for companion in self._companions:
            companion.close()
        self._priors.drain_queues()
        self._poses.publish_poses(waits_for_odometry=False)
        self._recorder.close()
        self._downlink.close()
        self._display.close()
        self._gate.close()
        super().destroy_node()

    def _receive_frames(self, frames: Iterator[ReceivedFrame]) -> None:
        for received in frames:
            self._health.add_arrival(received.frame.stamp_ns)
            if self._is_enabled:
                self._queue.add_frame(received)
            else:
                self._display.submit_pause(received.header, self._config.overlay_rate)
        if self._queue.is_starting and self._is_enabled:
            self._update_subscriptions()
        self._process_backlog()

    def _resume_backlog(self) -> None:
        self._priors.drain_queues()
        self._poses.publish_poses()
        self._process_backlog()

    def _process_backlog(self) -> None:
        deadline_s = time.monotonic() + MAX_BACKLOG_CALLBACK_S
        for received, skipped_count in self._queue.pop_ready_frames():
            self._handle_frame(received, skipped_count)
            if self._config.queue == "all" and time.monotonic() > deadline_s:
                break
        if not (self._queue or self._poses.has_pending_frames):
            self._backlog_timer.cancel()
        elif not self._queue or self._backlog_timer.is_canceled():  # the next frame also finishes the poses
            self._backlog_timer.reset()

    def _update_subscriptions(self) -> None:
        self._image_subscription.match_publishers()
        self._calibration.subscription.match_publishers()
        self._priors.match_publishers()
        for companion in self._companions:
            companion.match_publishers()
        if not self._queue.is_starting:
            self._discovery_timer.cancel()

    def _handle_frame(self, received: ReceivedFrame, skipped_count: int) -> None:
        header = received.header
        frame, decision = self._judge_frame(received.frame, normalize_frame_id(header.frame_id))
        self._publisher.publish_decision(decision, header, skipped_count)
        if decision.accepted and frame.image:
            self._publisher.publish_camera_info(self._calibration.make_info_message(header))
            if received.message:
                self._publisher.forward_image(received.message)
            else:
                self._publisher.publish_video_frame(frame.image, header)
            self._downlink.submit_image(header, frame.image, self._config.link_budget)
        self._recorder.record_decision(decision)
        if decision.accepted:
            camera = select_saved_camera(frame, self._gate)
            self._poses.add_frame(decision, partial(self._recorder.record_image, frame.image, camera))
        self._poses.publish_poses()
        for companion in self._companions:
            companion.add_decision(decision)
        self._priors.add_decision(decision)
        self._health.add_decision(decision, header.frame_id, skipped_count)
        if result := self._gate.last_result:
            self._display.submit_result(header, result, self._health.get_advice(), self._config.overlay_rate)

    def _judge_frame(self, frame: Frame, frame_id: str) -> tuple[Frame, Decision]:
        try:
            self._priors.feed_gate(frame.stamp_ns, frame_id, self._queue.newest_stamp_ns)
            if frame.image:
                frame.camera = self._calibration.select_camera(frame.stamp_ns, frame_id, frame.image.size)
            frame, decision = self._frame_processor.process(frame)
        except Exception as error:  # a bug must not stop the node, and with it the recording
            self._fault_log.report_error("internal", f"internal error, please report it: {error!r}")
            self._gate.reset()
            return self._frame_processor.process(Frame(frame.stamp_ns, None))
        if frame.error == CORRUPT_FRAME_ERROR:  # the next intra frame ends it
            self._fault_log.report_warning("packet loss", f"{self._image_subscription.topic}: {frame.error}")
        elif frame.error:
            self._fault_log.report_error("frame", f"{self._image_subscription.topic}: {frame.error}")
        return frame, decision

    def _publish_diagnostics(self) -> None:
        self._update_subscriptions()
        self._calibration.subscription.drain_queue()
        self._priors.drain_queues()
        if self._config.queue == "all" and time.monotonic() - self._image_input.arrival_time_s > END_OF_VIDEO_TIMEOUT_S:
            self._image_input.flush_video()
        self._image_input.report_status(self._fault_log)
        self._recorder.retry_initial_run(self._config.record, self._config.gate_config, self._image_subscription.topic)
        values = self._calibration.report_status(self._config.fov_deg) | self._priors.report_status()
        for companion in self._companions:
            values |= companion.report_status()
        values |= self._recorder.report_status()
        if self._config.link_budget:
            values |= {"link sent": self._downlink.sent_count, "link dropped": self._downlink.dropped_count}
        self._health.publish_status(values, self._is_enabled)

    def _apply_parameters(self, values: dict[str, Any]) -> None:
        """Apply changed parameters. An InputError leaves the previous ones in effect."""
        previous = self._config
        config = previous.with_values(values)
        image_topic = self._image_subscription.topic
        camera_selector = self._calibration.selector
        if values.keys() & {"camera_file", "camera_name", "rectified"}:
            camera_selector = _make_camera_selector(config, image_topic)
        if config.gate_config != previous.gate_config:
            self._gate.reconfigure(config.gate_config)
        if config.record != previous.record:
            self._poses.publish_poses(waits_for_odometry=False)
            try:
                self._recorder.start_run(config.record, config.gate_config, image_topic)
            except InputError:
                self._gate.reconfigure(previous.gate_config)
                raise
        self._config = config
        for companion in self._companions:
            companion.set_tolerance(config.companion_tolerance)
        if camera_selector != self._calibration.selector:
            self._calibration.set_selector(camera_selector)
            self._log_calibration_source()

    def _log_calibration_source(self) -> None:
        is_rectified = self._calibration.selector.is_rectified
        model = "rectified, with P and no distortion" if is_rectified else "raw, with K and D"
        source = self._config.camera_file or self._calibration.subscription.topic
        topic = self._image_subscription.topic
        self.get_logger().info(f"treating {topic} as {model} from {source} (rectified: {self._config.rectified})")

    def _handle_reset(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        self._gate.reset()
        return Trigger.Response(success=True, message="the next frame starts a new segment")

    def _handle_force_keyframe(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        self._gate.force_keyframe()
        return Trigger.Response(success=True, message="the next frame will be accepted")

    def _handle_enable(self, request: SetBool.Request, _: SetBool.Response) -> SetBool.Response:
        self._is_enabled = request.data
        message = "judging new frames" if request.data else "paused: new frames are neither judged nor recorded"
        self.get_logger().info(message)
        return SetBool.Response(success=True, message=message)


def _make_camera_selector(config: NodeParameters, image_topic: str) -> CameraSelector:
    return CameraSelector.from_settings(image_topic, config.rectified, config.camera_file, config.camera_name or None)
