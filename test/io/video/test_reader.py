"""Capture times, and the independence of the keyframes from how a clip is stored."""

from datetime import datetime, timedelta, timezone
from fractions import Fraction

import cv2
import numpy as np
import pytest

from critcam_ros import Gate
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.frame_processing import process_frames
from critcam_ros.simulation.sequences import render_sequence

from support import videos

SIZE = 320, 240
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "12"}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"creation_time": "2024-05-06T07:08:09Z"}, datetime(2024, 5, 6, 7, 8, 9, tzinfo=timezone.utc)),
        (
            {"creation_time": "2024-05-06T07:08:09Z", "com.apple.quicktime.creationdate": "2024-05-06T09:08:09+0200"},
            datetime(2024, 5, 6, 9, 8, 9, tzinfo=timezone(timedelta(hours=2))),
        ),
    ],
)
def test_capture_time_is_creation_time_plus_elapsed_time(tmp_path, tags, expected):
    path = videos.write_tagged_video(tmp_path / "video.mov", videos.make_panning_images(3), tags=tags)
    expected_times = [(expected + timedelta(milliseconds=50 * index)).isoformat() for index in range(3)]
    assert [frame.capture_time.isoformat() for frame in open_source(path)] == expected_times


@pytest.mark.parametrize("tags", [{}, {"creation_time": "1970-01-01T00:00:05Z"}])
def test_capture_time_is_unknown_without_plausible_creation_time(tmp_path, tags):
    (frame,) = open_source(videos.write_tagged_video(tmp_path / "video.mp4", videos.make_panning_images(1), tags=tags))
    assert frame.capture_time is None


def select_keyframes(path):
    """Return the saved pixels of each accepted frame, by frame index."""
    results = process_frames(open_source(path), Gate(None))
    return {frame.index: frame.image.decode() for frame, decision in results if decision.accepted}


@pytest.fixture(scope="module")
def clean_clip(tmp_path_factory):
    grey_images = render_sequence("sideways", 3, frames=60, size=SIZE, speed=0.015).frames()
    images = [cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) for image in grey_images]
    path = videos.write_tagged_video(tmp_path_factory.mktemp("clean") / "video.mp4", images, options=ENCODER_OPTIONS)
    return images, len(select_keyframes(path))


@pytest.mark.parametrize("seed", range(8))
def test_keyframes_are_upright_and_equally_many_under_random_storage(tmp_path, clean_clip, seed):
    images, expected_count = clean_clip
    rng = np.random.default_rng(seed)
    suffix = rng.choice([".mp4", ".mov", ".mkv"])
    quarter_turn_count = int(rng.integers(4))
    mirrored = bool(rng.integers(2))
    pixel_aspect_ratio = Fraction(rng.choice(["1", "4/3", "2", "3/4"]))
    transfer = rng.choice([None, videos.PQ_TRANSFER, videos.HLG_TRANSFER])
    settings = {"pix_fmt": str(rng.choice(["yuv420p", "yuv420p10le"])), "sample_aspect_ratio": pixel_aspect_ratio}
    frames = []
    for image in images:
        stored = np.rot90(image[:, ::-1] if mirrored else image, -quarter_turn_count)
        scales = {"fx": float(min(1 / pixel_aspect_ratio, 1)), "fy": float(min(pixel_aspect_ratio, 1))}
        stored = cv2.resize(stored, None, interpolation=cv2.INTER_AREA, **scales)
        if transfer:
            stored, colour_tags = videos.make_hdr_frame(videos.convert_to_nits(stored), transfer)
            settings |= colour_tags
        frames.append(stored)
    settings |= {"rotation_deg": 90 * quarter_turn_count, "mirrored": mirrored, "options": ENCODER_OPTIONS}
    keyframes = select_keyframes(videos.write_tagged_video(tmp_path / f"video{suffix}", frames, **settings))
    assert expected_count >= 7
    assert len(keyframes) == pytest.approx(expected_count, rel=0.15)
    for index, pixels in keyframes.items():
        assert pixels.shape == images[index].shape
        assert cv2.absdiff(cv2.blur(pixels, (5, 5)), cv2.blur(images[index], (5, 5))).mean() < 4
