"""`critcam replay`: run the gate over a recorded sequence and write the run directory."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.band_files import copy_band_files
from critcam_ros.export.image_options import ImageOptions
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import RunDirectory, require_empty_directory
from critcam_ros.frontend.preprocessing import read_mask
from critcam_ros.gate.decision import Decision, Reason
from critcam_ros.gate.gate import Gate
from critcam_ros.io.frames import DataLossMessage, Frame
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.frame_processing import process_frames, select_saved_camera
from critcam_ros.pipelines.pairs import format_frame_error
from critcam_ros.pipelines.prefetching import prefetch_frames
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.pipelines.rereading import reread_frames
from critcam_ros.pipelines.run_export import RunSummary, export_run
from critcam_ros.pipelines.sensor_usage import SensorUsage
from critcam_ros.pipelines.threads import disable_opencv_threads

if TYPE_CHECKING:
    from critcam_ros.pipelines.subset_selection.selector import SubsetSelector

MAX_FRAME_WARNING_COUNT = 5
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplayOptions:
    """What to write, beyond the gate's parameters."""

    count: int | None = None  # save this many frames, or all distinct views if those are fewer
    even: bool = False  # space `count` frames by the change of view alone
    write_bag: bool = False  # also write a bag of the saved frames
    carried_topics: Sequence[str] = ()  # further topics of that bag
    image_options: ImageOptions = field(default_factory=ImageOptions)

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError(f"--count is {self.count}; expected at least 1")
        if self.even and self.count is None:
            raise InputError("--even requires --count")


@disable_opencv_threads()
def replay_source(source: Source, output_directory: Path, config: GateConfig, options: ReplayOptions) -> RunSummary:
    """Write the complete run into a new or empty directory, and return its summary."""
    require_empty_directory(output_directory)
    if options.write_bag:
        from critcam_ros.export.rosbag import select_topics, write_thinned_bag  # deferred: it loads rosbags

        select_topics(source, options.carried_topics)  # rejects an invalid topic before the run
    mask = read_mask(config.mask) if config.mask else None
    sensor_usage = SensorUsage(source)
    selector = None
    gate_config = config
    if options.count:
        from critcam_ros.pipelines.subset_selection.selector import SubsetSelector, enable_graph  # it loads SciPy

        selector = SubsetSelector(options.count, options.even)
        gate_config = enable_graph(config)
    try:
        with closing(Gate(None, gate_config)) as gate:
            _record_run(source, gate, output_directory, config, options.image_options, selector, sensor_usage)
        graph = gate.graph
        del gate  # the solver reuses the memory of the keyframe buffer
        run = RunDirectory(output_directory)
        if options.write_bag:
            accepted_frames = {decision.frame for decision in run.read_decisions() if decision.accepted}
            write_thinned_bag(source, accepted_frames, output_directory / "thinned", options.carried_topics)
        if any(file.band_files for file in source.files):
            saved_frames = {saved_frame.frame for saved_frame in run.read_saved_frames()}
            copy_band_files(reread_frames(source, saved_frames, "copying bands"), output_directory)
        run.mark_finished(message for message in source.warnings if isinstance(message, DataLossMessage))
        summary = export_run(run, graph, mask)
        return replace(summary, statistics=summary.statistics | sensor_usage.summarize())
    except KeyboardInterrupt:
        if not (output_directory / "run.json").exists():
            raise
        raise KeyboardInterrupt(f"{output_directory} holds a partial run, which `critcam report` can export") from None


def _record_run(
    source: Source,
    gate: Gate,
    directory: Path,
    config: GateConfig,
    image_options: ImageOptions,
    selector: SubsetSelector | None,
    sensor_usage: SensorUsage,
) -> None:
    """Write the decisions and the images. With a selector, the images are saved in a second pass."""
    if gate.graph:
        gate.graph.keep_all()
    frames = show_progress(prefetch_frames(source), "classifying", source.frame_count, "frame")
    results = sensor_usage.count_results(process_frames(frames, gate))
    # Most invalid input fails on the first frame, and must not leave a directory that a retry would reject.
    first_frame, first_decision = next(results)
    if first_frame.image:
        image_options.compute_size(first_frame.image.size)  # rejects a --max-size that is too small
    results = chain([(first_frame, first_decision)], results)
    source_name = " ".join(filter(None, (source.name, source.topic)))
    with closing(Recorder(directory, config, source_name, live=False, image_options=image_options)) as recorder:
        run = RunDirectory(directory)
        _record_decisions(results, gate, recorder, run, selector)
        run.add_warnings(source.warnings)
        if selector:
            subset = selector.select_frames(gate.graph)
            for frame in reread_frames(source, subset.decisions, "saving"):
                _raise_on_write_error(recorder)
                _save_frame(recorder, frame, subset.decisions[frame.index], subset.cameras[frame.index])
    _raise_on_write_error(recorder)
    _report_warnings(
        run, [f"{topic}: {error}; such companions are skipped" for topic, error in recorder.companion_errors.items()]
    )
    if selector:
        run.update_decisions(subset.update_decision)


def _record_decisions(
    results: Iterable[tuple[Frame, Decision]],
    gate: Gate,
    recorder: Recorder,
    run: RunDirectory,
    selector: SubsetSelector | None,
) -> None:
    """Record every decision, and either save the accepted frames or pass every result to `selector`."""
    warnings: list[str] = []
    readable_count = 0
    for frame, decision in results:
        _raise_on_write_error(recorder)
        camera = select_saved_camera(frame, gate)
        recorder.record(decision)
        if selector and gate.last_result:
            selector.add_result(gate.last_result, camera)
        elif decision.accepted:
            _save_frame(recorder, frame, decision, camera)
        if decision.reason != Reason.UNREADABLE:
            readable_count += 1
        elif len(warnings) < MAX_FRAME_WARNING_COUNT:
            warnings.append(format_frame_error(frame))
    if not readable_count:
        raise InputError("no frame could be read" + (f". {warnings[0]}" if warnings else ""))
    _report_warnings(run, warnings)


def _report_warnings(run: RunDirectory, warnings: Sequence[str]) -> None:
    for warning in warnings:
        _logger.warning("%s", warning)
    run.add_warnings(warnings)


def _save_frame(recorder: Recorder, frame: Frame, decision: Decision, camera: Camera | None) -> None:
    recorder.record(decision, frame.image, camera, frame.fix, frame.name, frame.capture_time, write_row=False)
    for companion in frame.companions:
        recorder.record_companion(decision.frame, companion, frame.fix)


def _raise_on_write_error(recorder: Recorder) -> None:
    if recorder.error:
        raise InputError(
            f"writing to {recorder.directory} failed: {recorder.error}. The files written so far are valid"
        )
