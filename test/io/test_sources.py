"""Videos and image directories, and the independence of decisions from the container format."""

import cv2
import numpy as np
import pytest
from PIL.TiffImagePlugin import IFDRational

from critcam_ros import Camera, Gate, GateConfig, InputError
from critcam_ros.gate.decision import Action
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.frame_processing import process_frames
from critcam_ros.simulation.sequences import render_sequence

from support.photos import write_photo
from support.recordings import make_noise_images, make_sequence_records, write_bag, write_video

NOISE_IMAGES = make_noise_images(12)
SMOOTH_IMAGES = [
    cv2.resize(image, (128, 96)) for image in np.random.default_rng(0).integers(30, 220, (120, 3, 4, 3), "u1")
]
H264_OPTIONS = {
    "codec": "libx264",
    "pixel_format": "yuv420p",
    "options": {"preset": "veryfast", "g": "20", "sc_threshold": "0"},
}
FRAME_PERIOD_NS = 50_000_000


def write_calibration(directory, camera):
    path = directory / "camera.yaml"
    path.write_text(
        f"resolution: [{camera.width}, {camera.height}]\ndistortion_coeffs: {list(camera.distortion)}\n"
        f"intrinsics: {[float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy)]}"
    )
    return path


def write_truncated_video(path, **container_options):
    data = write_video(path, SMOOTH_IMAGES, **H264_OPTIONS, **container_options).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    return path


def test_decisions_are_identical_for_every_container_format(tmp_path):
    camera = Camera(320, 240, 260, 261, 160, 119, (-0.1, 0.01, 0, 0, 0))
    images = list(render_sequence("tour", 3, frames=60, size=(320, 240), camera=camera).frames())
    gate = Gate(camera)
    expected = [gate.process(image, index * 0.05).to_row() | {"stamp": ""} for index, image in enumerate(images)]
    assert {Action.KEYFRAME, Action.REJECT} < {row["action"] for row in expected}
    sources = [open_source(write_video(tmp_path / "video.mkv", images), write_calibration(tmp_path, camera))]
    for bag_format in ("mcap", "sqlite", "ros1"):
        records = make_sequence_records(bag_format, images, camera)
        sources.append(open_source(write_bag(tmp_path / bag_format, bag_format, records)))
    for source in sources:
        results = process_frames(source, Gate(None, GateConfig()))
        assert [decision.to_row() | {"stamp": ""} for _, decision in results] == expected


def test_video_pixels_equal_opencv_pixels(tmp_path):
    path = write_video(tmp_path / "video.mp4", SMOOTH_IMAGES[:5], **H264_OPTIONS)
    capture = cv2.VideoCapture(str(path))
    assert np.array_equal([frame.pixels for frame in open_source(path)], [capture.read()[1] for _ in range(5)])


def test_video_stamps_are_presentation_times_at_variable_frame_rate(tmp_path):
    times_ms = [0, 33, 67, 300, 310, 1000]
    source = open_source(write_video(tmp_path / "phone.mp4", SMOOTH_IMAGES[:6], times_ms=times_ms, **H264_OPTIONS))
    assert [frame.stamp_ns for frame in source] == [time_ms * 10**6 for time_ms in times_ms]
    assert not source.warnings


@pytest.mark.parametrize("suffix", [".avi", ".h264", ".ts"])
def test_video_stamps_are_uniform_with_reordered_frames(tmp_path, suffix):
    source = open_source(write_video(tmp_path / f"video{suffix}", SMOOTH_IMAGES[:1] * 30, **H264_OPTIONS))
    assert list(np.diff([frame.stamp_ns for frame in source])) == [FRAME_PERIOD_NS] * 29
    assert not source.warnings


def test_ten_bit_video_is_decoded_to_eight_bits(tmp_path):
    path = write_video(tmp_path / "hdr.mkv", SMOOTH_IMAGES[:2], pixel_format="yuv444p10le")
    images = np.array([frame.pixels for frame in open_source(path)], int)
    assert images.shape == (2, 96, 128, 3)
    assert np.abs(images - SMOOTH_IMAGES[:2]).max() <= 3


@pytest.mark.parametrize("rotation_deg", [-90, 90, 180])
def test_rotated_video_yields_upright_image_and_camera(tmp_path, rotation_deg):
    path = write_video(tmp_path / "portrait.mov", NOISE_IMAGES[:1], "png", rotation=rotation_deg)
    (frame,) = open_source(path, write_calibration(tmp_path, Camera(64, 48, 60, 62, 20, 10)))
    assert np.array_equal(frame.pixels, np.rot90(NOISE_IMAGES[0], rotation_deg // 90))
    assert frame.pixels[int(frame.camera.cy), int(frame.camera.cx)] == NOISE_IMAGES[0][10, 20]


@pytest.mark.parametrize("rotation_deg", [-90, 90])
def test_rotated_video_keeps_calibration_of_upright_image(tmp_path, rotation_deg):
    path = write_video(tmp_path / "portrait.mov", NOISE_IMAGES[:1], "png", rotation=rotation_deg)
    upright_camera = Camera(48, 64, 60, 62, 20, 30)
    (frame,) = open_source(path, write_calibration(tmp_path, upright_camera))
    assert frame.camera == upright_camera


def test_videos_are_concatenated_and_time_range_may_span_them(tmp_path):
    paths = [write_video(tmp_path / f"{name}.mp4", SMOOTH_IMAGES, **H264_OPTIONS) for name in "ab"]
    all_frames = list(open_source(paths))
    assert [frame.index for frame in all_frames] == list(range(240))
    assert [frame.stamp_ns for frame in all_frames] == [index * FRAME_PERIOD_NS for index in range(240)]
    for start_index, end_index in ((110, 130), (200, 210)):
        frames = list(open_source(paths, start=start_index / 20, end=end_index / 20))
        expected = all_frames[start_index:end_index]
        assert [frame.stamp_ns for frame in frames] == [frame.stamp_ns for frame in expected]
        assert np.array_equal([frame.pixels for frame in frames], [frame.pixels for frame in expected])


def test_corrupt_video_frame_keeps_its_index_and_stamp(tmp_path):
    path = write_video(tmp_path / "video.mov", NOISE_IMAGES, "png")
    chunks = path.read_bytes().split(b"\x89PNG")
    path.write_bytes(b"\x89PNG".join(chunks[:10]) + b"\0\0\0\0" + b"\x89PNG".join(chunks[10:]))
    frames = list(open_source(path))
    assert [frame.stamp_ns for frame in frames] == [index * FRAME_PERIOD_NS for index in range(12)]
    assert [frame.index for frame in frames if frame.pixels is None] == [9]


@pytest.mark.parametrize(("name", "container_options"), [("video.mp4", {"movflags": "faststart"}), ("video.mkv", {})])
def test_truncated_video_yields_remaining_frames_with_warning(tmp_path, name, container_options):
    source = open_source(write_truncated_video(tmp_path / name, **container_options))
    assert 40 < sum(frame.pixels is not None for frame in source) < 70
    assert "truncated" in str(source.warnings)


def test_truncated_mp4_without_index_is_refused(tmp_path):
    with pytest.raises(InputError, match="no index"):
        open_source(write_truncated_video(tmp_path / "video.mp4"))


def test_image_directory_is_read_in_natural_order_without_unrelated_files(tmp_path):
    for name in ("img10.JPG", "img2.jpg", "IMG3.jpeg", "._img2.jpg"):
        write_photo(tmp_path / name)
    for name in ("Thumbs.db", "notes.bag", "img2.dng", "img7.nef", "img4.png"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "old.jpg").mkdir()
    source = open_source(tmp_path)
    assert [(frame.name, frame.stamp_ns // 10**9, frame.pixels is not None) for frame in source] == [
        ("img2.jpg", 0, True),
        ("IMG3.jpeg", 1, True),
        ("img4.png", 2, False),
        ("img10.JPG", 3, True),
    ]
    assert [warning.rpartition(": ")[2] for warning in source.warnings] == ["notes.bag", "img2.dng", "img7.nef"]


def test_exif_stamps_increase_with_equal_missing_or_earlier_times(tmp_path):
    times = ["12:00:00", "12:00:02", "12:00:02", "  :  :  ", "11:00:00", "12:01:00"]
    for index, time in enumerate(times):
        write_photo(
            tmp_path / f"{index}.jpg",
            DateTimeOriginal=f"1970:01:01 {time}",
            SubsecTimeOriginal="25" if index == 0 else "",
            OffsetTimeOriginal="+02:00",
        )
    source = open_source(tmp_path, order_by_name=True)
    assert [frame.stamp_ns // 10**6 - 36_000_000 for frame in source] == [250, 2000, 2001, 3001, 4001, 60_000]
    assert "decrease in reading order" in source.warnings[0]


def test_exif_provides_focal_length_and_gps_fix(tmp_path):
    latitude = tuple(map(IFDRational, (33, 30, 0)))
    longitude = tuple(map(IFDRational, (70, 15, 0)))
    gps_tags = {1: "S", 2: latitude, 3: "W", 4: longitude, 5: b"\x01", 6: IFDRational(25, 2)}
    write_photo(tmp_path / "0.jpg", 6, gps_tags, (72, 48), FocalLengthIn35mmFilm=36)
    sensor_tags = {"FocalPlaneXResolution": IFDRational(4000), "FocalPlaneResolutionUnit": 3}
    write_photo(
        tmp_path / "1.jpg", **sensor_tags, FocalLength=IFDRational(9), ExifImageWidth=3200, ExifImageHeight=2400
    )
    undefined_angle = (IFDRational(0, 0),) * 3
    write_photo(tmp_path / "2.jpg", gps_tags={2: undefined_angle, 4: undefined_angle}, FocalLengthIn35mmFilm=0)
    portrait, resized, zeroed = open_source(tmp_path)
    assert (portrait.camera.width, portrait.camera.source) == (48, "exif")
    assert portrait.fix == GpsFix(-33.5, -70.25, -12.5)
    assert [portrait.camera.fx, resized.camera.fx] == pytest.approx([72, 72])
    assert (zeroed.camera, zeroed.fix) == (None, None)


def test_calibration_with_wrong_aspect_ratio_is_error_for_first_image_and_warning_for_later_ones(tmp_path):
    write_photo(tmp_path / "0.jpg")
    write_photo(tmp_path / "1.jpg", size=(200, 48))
    source = open_source(tmp_path, write_calibration(tmp_path, Camera(128, 96, 120, 120, 63.5, 47.5)))
    assert [frame.camera for frame in source] == [Camera(64, 48, 60, 60, 31.5, 23.5), None]
    (warning,) = source.warnings
    assert "without a calibration" in warning
    with pytest.raises(InputError, match="aspect ratio"):
        list(open_source(tmp_path, write_calibration(tmp_path, Camera(96, 96, 120, 120, 47, 47))))


@pytest.mark.parametrize(
    ("names", "options", "expected_message"),
    [
        (["absent.mp4"], {}, "no such file"),
        (["."], {}, "no bag and no images"),
        (["notes.txt"], {}, "no video|not a bag"),
        (["notes.bag"], {}, "does not begin"),
        (["notes.db3"], {}, "does not begin"),
        (["notes.bag", "notes.txt"], {}, "all bags"),
        (["notes.txt"], {"topic": "/image"}, "no topics"),
        (["notes.txt"], {"start": 5, "end": 2}, "time range"),
    ],
)
def test_open_source_names_cause_of_invalid_input(tmp_path, names, options, expected_message):
    for name in names:
        if name.startswith("notes"):
            (tmp_path / name).write_text("a line of text\n" * 500)
    with pytest.raises(InputError, match=expected_message):
        open_source([tmp_path / name for name in names], **options)
