"""`critcam replay` against decoding the input and saving the same frames, and the report of a long run."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.context import RENDER_SEED, Context, make_camera
from benchmarks.page import format_table
from benchmarks.timing import CRITCAM_COMMAND, time_call, time_command
from critcam_ros import GateConfig
from critcam_ros.export.run_directory import RunDirectory, RunWriter
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.replay import ReplayOptions, replay_source
from critcam_ros.pipelines.run_export import export_run
from critcam_ros.simulation.sequences import render_sequence

from support.recordings import make_sequence_records, write_bag

FRAME_RATE_HZ = 30
BIT_RATE_MBIT_S = 5
RENDER_SIZE = (640, 360)
# The arguments of each baseline are the input, the output directory and the indices of the frames to save.
DECODE_TO_BGR_SCRIPT = """
import sys, cv2
video = cv2.VideoCapture(sys.argv[1])
saved_indices = set(map(int, sys.argv[3:]))
index = 0
image = None
while (image := video.read(image)[1]) is not None:
    if index in saved_indices:
        cv2.imwrite(f"{sys.argv[2]}/{index}.jpg", image)
    index += 1
"""
DECODE_ONLY_SCRIPT = """
import sys, cv2
video = cv2.VideoCapture(sys.argv[1])
saved_indices = set(map(int, sys.argv[3:]))
index = 0
while video.grab():
    if index in saved_indices:
        cv2.imwrite(f"{sys.argv[2]}/{index}.jpg", video.retrieve()[1])
    index += 1
"""
READ_BAG_SCRIPT = """
import sys, cv2, pathlib, rosbags.highlevel
saved_indices = set(map(int, sys.argv[3:]))
with rosbags.highlevel.AnyReader([pathlib.Path(sys.argv[1])]) as bag:
    for index, (connection, _, data) in enumerate(bag.messages()):
        image = bag.deserialize(data, connection.msgtype)
        if index in saved_indices:
            cv2.imwrite(f"{sys.argv[2]}/{index}.jpg", image.data.reshape(image.height, image.width, 3))
"""
VIDEO_BASELINES = {"Decode every frame to BGR": DECODE_TO_BGR_SCRIPT, "Convert only saved frames": DECODE_ONLY_SCRIPT}
BAG_BASELINES = {"Deserialize every message": READ_BAG_SCRIPT}
CHROMIUM_DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")


def measure_replay(context: Context) -> Iterator[str]:
    images = _render_round_trip(context)
    repeat_count = context.choose(6, 1)
    width, height = context.choose((1920, 1080), RENDER_SIZE)
    directory = context.make_directory()
    _write_video(directory / "video.mp4", images, (width, height), repeat_count)
    write_bag(directory / "bag", "mcap", make_sequence_records("mcap", images * repeat_count))
    rows = []
    for description, source, baselines in (
        (f"{width}x{height} H.264, {BIT_RATE_MBIT_S} Mbit/s", directory / "video.mp4", VIDEO_BASELINES),
        ("MCAP, {}x{} bgr8".format(*RENDER_SIZE), directory / "bag", BAG_BASELINES),
    ):
        run_directory = context.make_directory()
        replay = time_command(*CRITCAM_COMMAND, "replay", source, "--set", "fov_deg=70", "--out", run_directory)
        saved_indices = [saved_frame.frame for saved_frame in RunDirectory(run_directory).read_saved_frames()]
        durations = {"critcam replay": replay}
        for name, script in baselines.items():
            durations[name] = time_command(sys.executable, "-c", script, source, directory, *saved_indices)
        if source.is_file() and shutil.which("sharp-frames"):
            options = ("--num-frames", len(saved_indices))
            durations["sharp-frames"] = time_command("sharp-frames", source, directory / "sharp", *options)
        rows += [
            (description, name, len(saved_indices), *duration, replay.cpu_s / duration.cpu_s)
            for name, duration in durations.items()
        ]
    shutil.rmtree(directory)
    yield (
        f"`critcam replay` of {len(images) * repeat_count:,} rendered frames with the `slam` preset, including "
        "start-up, the keyframes and the report. Each baseline saves as many frames, as JPEG."
    )
    yield format_table(("Input", "Program", "Saved frames", "CPU, s", "Elapsed, s", "Replay's CPU over this"), rows)


def measure_report(context: Context) -> Iterator[str]:
    frame_count = context.choose(100_000, 50)
    directory = context.make_directory()
    bag = write_bag(directory / "bag", "mcap", make_sequence_records("mcap", _render_round_trip(context)))
    replay_source(open_source(bag), directory / "short", GateConfig(), ReplayOptions())
    _repeat_run(RunDirectory(directory / "short"), directory / "long", frame_count)
    _, duration = time_call(export_run, RunDirectory(directory / "long"), None, None)
    report = directory / "long" / "report.html"
    rows = [("Export the run", *duration)]
    if shutil.which("chromium"):
        browser = ["chromium", "--headless", "--no-first-run", f"--user-data-dir={directory}/profile"]
        browser += [f"--disable-{feature}" for feature in CHROMIUM_DISABLED_FEATURES]
        browser += ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium has no sandbox for root
        for name, url in (("an empty page", "about:blank"), ("the report", report.as_uri())):
            duration = time_command(*browser, f"--screenshot={directory}/page.png", url)
            rows.append((f"Start Chromium and draw {name}", *duration))
    yield (
        f"The decisions and images of a short run are repeated to {frame_count:,} frames and exported. The report "
        f"has {report.stat().st_size / 1e6:.1f} MB."
    )
    yield format_table(("Step", "CPU, s", "Elapsed, s"), rows)
    shutil.rmtree(directory)


def _render_round_trip(context: Context) -> list[np.ndarray]:
    """Return the BGR frames of a tour, forwards and then backwards."""
    camera = make_camera(*RENDER_SIZE)
    tour = render_sequence(
        "tour", RENDER_SEED, frames=context.choose(150, 3), camera=camera, speed=0.006, texture="leaves"
    )
    images = [cv2.applyColorMap(grey, cv2.COLORMAP_PINK) for grey in tour.frames()]
    return images + images[::-1]


def _write_video(path: Path, images: list[np.ndarray], size: tuple[int, int], repeat_count: int) -> None:
    """Encode the images once at `size`, with sensor noise for the codec to encode, and repeat the packets."""
    width, height = size
    noise = np.empty((height, width, 3), np.int8)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "b": f"{BIT_RATE_MBIT_S}M"}
        stream = container.add_stream("libx264", FRAME_RATE_HZ, options, width=width, height=height)
        packets = []
        for image in images:
            noisy_image = cv2.add(cv2.resize(image, size), cv2.randn(noise, (0, 0, 0), (2, 2, 2)), dtype=cv2.CV_8U)
            packets += stream.encode(av.VideoFrame.from_ndarray(noisy_image, "bgr24"))
        packets += stream.encode(None)
        for repeat_index, packet in itertools.product(range(repeat_count), packets):
            copy = av.Packet(bytes(packet))
            copy.stream = stream
            copy.time_base = packet.time_base
            copy.is_keyframe = packet.is_keyframe
            copy.pts = packet.pts + repeat_index * len(images)
            copy.dts = packet.dts + repeat_index * len(images)
            container.mux(copy)


def _repeat_run(run: RunDirectory, output_directory: Path, frame_count: int) -> None:
    writer = RunWriter(output_directory, GateConfig(), durable=False)
    saved_frames = {saved_frame.frame: saved_frame for saved_frame in run.read_saved_frames()}
    for frame, decision in zip(range(frame_count), itertools.cycle(run.read_decisions())):
        reference = None if decision.reference is None else decision.reference + frame - decision.frame
        writer.add_decision(
            replace(decision, frame=frame, stamp_ns=frame * 10**9 // FRAME_RATE_HZ, reference=reference)
        )
        if decision.accepted:
            saved_frame = saved_frames[decision.frame]
            content = run.get_image_path(saved_frame).read_bytes()
            writer.add_image(replace(saved_frame, frame=frame, file=f"{frame:08}.jpg"), content)
    writer.close()
