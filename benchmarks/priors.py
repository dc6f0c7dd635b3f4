"""The gate with simulated odometry, gyro and GPS: accuracy, calibration, faults and CPU time."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.context import RENDER_SEED, Context
from benchmarks.page import format_table
from critcam_ros import Decision
from critcam_ros.evaluation.metrics import count_stream_errors
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.sensors.status import PriorState, SensorStatus
from critcam_ros.simulation.augmentations import cache_frames, remove_calibration

from support.sensor_streams import (
    MOUNTING,
    SensorSimulator,
    add_jumps,
    delay_stamps,
    freeze_odometry,
    render_ambiguous_flight,
    run_gate_with_samples,
)

AMBIGUOUS_FLIGHTS = {
    "pan": "Pan, 15° lens",
    "flight": "Flight over a plane, 15° lens",
    "zoom": "Zoom",
    "descent": "Descent to a plane",
    "lorry": "Lorry that fills the view",
}
SENSOR_DESCRIPTION = (
    "The sensors are simulated from the true poses, in a body frame that the gate is not told, with stamps 30 ms late. "
    "Odometry: 30 Hz, white noise of 2 cm and 0.2°, and a random walk. Gyro: 200 Hz, with a bias of 1.1°/s."
)


def measure_noisy_sensors(context: Context) -> Iterator[str]:
    rows = []
    cpu_times_s = np.zeros(2)
    for video in context.videos:
        simulator = SensorSimulator(video)
        runs = []
        for index, samples in enumerate(([], simulator.make_odometry() + simulator.make_gyro())):
            start_s = time.process_time()
            runs.append(run_gate_with_samples(video, samples))
            cpu_times_s[index] += time.process_time() - start_s
        counts = [count_stream_errors(video, decisions) for decisions in runs]
        pairs = [" / ".join(str(count[key]) for count in counts) for key in ("keyframes", "false_keyframes", "late")]
        odometry, gyro = runs[1][-1].sensors
        calibrations = (*_describe_calibration(odometry), *_describe_calibration(gyro))
        rows.append((video.name, *pairs, *calibrations, _compute_depth_ratio(video, runs[1])))
    without_ms, with_ms = 1e3 * cpu_times_s / sum(map(len, context.videos))
    yield (
        f"{SENSOR_DESCRIPTION} Counts are without / with both sensors. An empty cell is a value that the gate did not "
        f"report, as the motion did not constrain it. The gate took {without_ms:.2f} / {with_ms:.2f} ms of CPU a frame."
    )
    calibration_columns = [
        f"{name}: {column}" for name in ("Odometry", "Gyro") for column in ("mounting error, °", "offset, ms")
    ]
    yield format_table(("Sequence", "Keyframes", "False", "Late", *calibration_columns, "Depth / true depth"), rows)


def measure_ambiguous_flights(context: Context) -> Iterator[str]:
    seeds = range(RENDER_SEED, RENDER_SEED + context.choose(3, 1))
    rows = []
    for name, title in AMBIGUOUS_FLIGHTS.items():
        videos = [cache_frames(render_ambiguous_flight(name, seed, context.choose(90, 8))) for seed in seeds]
        for is_calibrated in (True, False):
            totals: list[Counter[str]] = [Counter(), Counter()]
            for video in videos if is_calibrated else map(remove_calibration, videos):
                for total, samples in zip(totals, ([], SensorSimulator(video).make_odometry()), strict=True):
                    total.update(count_stream_errors(video, run_gate_with_samples(video, samples)))
            keys = ("keyframes", "false_keyframes", "bridges", "late", "breaks")
            rows.append((title, is_calibrated, *(" / ".join(str(total[key]) for total in totals) for key in keys)))
    yield f"Totals over {len(seeds)} renders of each flight, without / with odometry. {SENSOR_DESCRIPTION}"
    yield format_table(("Flight", "Calibrated", "Keyframes", "False", "Bridges", "Late", "Breaks"), rows)


def measure_faults(context: Context) -> Iterator[str]:
    faults = {
        "None": lambda simulator: [],
        "Odometry frozen after 2 s": lambda simulator: freeze_odometry(
            simulator.make_odometry(), context.choose(60, 2)
        ),
        "Odometry that jumps by 5 m each second": lambda simulator: add_jumps(simulator.make_odometry()),
        "Odometry 10 s late": lambda simulator: delay_stamps(simulator.make_odometry(), 10),
        "GPS with 1 m of noise and a random walk of 2 m/√s": lambda simulator: simulator.make_gps(5, 1.0, 2.0),
    }
    rows = []
    baseline_counts: list[int] = []
    for name, make_samples in faults.items():
        runs = [run_gate_with_samples(video, make_samples(SensorSimulator(video))) for video in context.videos]
        accepted_counts = [sum(decision.accepted for decision in decisions) for decisions in runs]
        baseline_counts = baseline_counts or accepted_counts
        total = sum(map(count_stream_errors, context.videos, runs), Counter())
        states = {status.state for decisions in runs for decision in decisions for status in decision.sensors}
        worst_ratio = min(np.divide(accepted_counts, baseline_counts))
        counts = (total[key] for key in ("keyframes", "false_keyframes", "breaks"))
        rows.append((name, sum(accepted_counts), worst_ratio, *counts, ", ".join(sorted(states - {PriorState.OK}))))
    yield f"Totals over {len(context.videos)} videos. The worst ratio is that of one video's accepted frames to None's."
    yield format_table(("Prior", "Accepted", "Worst ratio", "Keyframes", "False", "Breaks", "Reported as"), rows)


def _describe_calibration(status: SensorStatus) -> tuple[float | None, float | None]:
    """Return the mounting's error in degrees and the time offset in milliseconds."""
    error_deg = status.mounting and math.degrees((Rotation.from_quat(status.mounting) * MOUNTING.inv()).magnitude())
    return error_deg, status.time_offset_s and 1e3 * status.time_offset_s


def _compute_depth_ratio(video: LabelledSequence, decisions: Sequence[Decision]) -> float | None:
    ratios = [d.scene_depth_m / video.truth.depths[d.frame] for d in decisions if d.scene_depth_m]
    return float(np.nanmedian(ratios)) if ratios else None
