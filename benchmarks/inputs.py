"""The cost of pixel encodings and of large bags."""

import itertools
import os
import shutil
import sys
import time
import timeit
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from benchmarks.context import RENDER_SEED, Context, make_camera
from benchmarks.page import format_table
from benchmarks.timing import run_command, time_call
from critcam_ros.frontend.working_image import make_working_image
from critcam_ros.io.pixels import CompressedPicture, RawImage
from critcam_ros.simulation.sequences import render_sequence

from support.recordings import make_sequence_records, write_bag

WIDTH = 1920
HEIGHT = 1080
PIXEL_STRIDES = {"mono8": 1, "mono16": 2, "bgr8": 3, "rgb8": 3, "rgba8": 4, "bayer_rggb8": 1, "yuyv": 2, "nv12": 1}
BAG_FORMATS = ("mcap", "sqlite", "ros1")
BAG_SIZES_GB = (0.2, 2.0)
# The peak memory in a child's resource usage starts at its parent's, so the replay prints its own, in KiB.
REPLAY_SCRIPT = """
import sys
from critcam_ros.cli.main import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def measure_decoding(context: Context) -> Iterator[str]:
    def time_conversion_ms(decode: Callable[[], np.ndarray]) -> float:
        timer = timeit.Timer(lambda: make_working_image(decode()), timer=time.process_time)
        return 1e3 * min(timer.repeat(context.choose(30, 1), 1))

    [colour] = _render_images(1)
    images = {"JPEG": CompressedPicture(cv2.imencode(".jpg", colour)[1])}
    data = np.tile(colour.ravel(), 2)  # enough bytes for every encoding
    for encoding, stride in PIXEL_STRIDES.items():
        images[encoding] = RawImage(data, WIDTH, HEIGHT, WIDTH * stride, encoding)
    rows = []
    for encoding, image in images.items():
        direct_ms = time_conversion_ms(image.for_gate)
        full_ms = time_conversion_ms(image.decode)
        rows.append((encoding, direct_ms, full_ms, full_ms / direct_ms))
    yield "The CPU time from a 1080p message to the gate's working image, as the minimum of repeated conversions."
    yield format_table(("Encoding", "As the gate reads it, ms", "Through a full image, ms", "Speed-up"), rows)


def measure_bags(context: Context) -> Iterator[str]:
    images = _render_images(context.choose(40, 2))
    rows = []
    for bag_format, size_gb in context.choose(itertools.product(BAG_FORMATS, BAG_SIZES_GB), [("mcap", 0.012)]):
        directory = context.make_directory()
        frame_count = round(size_gb * 1e9 / images[0].nbytes)
        frames = itertools.islice(itertools.cycle(images + images[::-1]), frame_count)
        records = make_sequence_records(bag_format, frames, make_camera(WIDTH, HEIGHT))
        bag = write_bag(directory / "bag", bag_format, records, chunk_size=768 << 10)
        with bag.open("rb") as file:  # evicts it from the page cache
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        command = (sys.executable, "-c", REPLAY_SCRIPT, "replay", bag, "--out", directory / "run")
        output, duration = time_call(run_command, *command)
        rows.append((bag_format, size_gb, frame_count, *duration, int(output.split()[-1]) / 1024))
        shutil.rmtree(directory)
    yield "`critcam replay` of rendered 1080p `bgr8` frames, read from the disk, with the keyframes and the report."
    yield format_table(("Bag", "GB", "Frames", "CPU, s", "Elapsed, s", "Peak memory, MiB"), rows)


def _render_images(frame_count: int) -> list[np.ndarray]:
    """Return (HEIGHT, WIDTH, 3) images, enlarged from a render of half that size."""
    camera = make_camera(WIDTH // 2, HEIGHT // 2)
    video = render_sequence("sideways", RENDER_SEED, frames=frame_count, camera=camera, speed=0.003)
    return [cv2.applyColorMap(cv2.resize(grey, (WIDTH, HEIGHT)), cv2.COLORMAP_BONE) for grey in video.frames()]
