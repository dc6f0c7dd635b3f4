"""Which files of a memory card are read, in which order and with which stamps."""

import shutil

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from critcam_ros import Gate, GateConfig, InputError
from critcam_ros.cli.main import main
from critcam_ros.io.exif import ImageTag
from critcam_ros.io.frames import DataLossMessage
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.frame_processing import process_frames

from support.photos import write_photo


def write_timed_photo(path, second, **options):
    return write_photo(path, DateTimeOriginal=f"2024:05:06 12:00:{second:02}", **options)


def write_clip(path, grey_level, creation_second=None):
    """Write a video of two uniform frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mov") as container:
        if creation_second is not None:
            container.metadata["creation_time"] = f"2024-05-06T12:00:{creation_second:02}Z"
        stream = container.add_stream("png", rate=20, width=64, height=48, pix_fmt="rgb24")
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), grey_level, np.uint8))))
        container.mux(stream.encode())
    return path


def read_labels(source):
    """Return the file name of each photo, and the grey level of each video frame."""
    return [frame.name or int(frame.pixels[0, 0, 0]) for frame in source]


def get_skipped_names(source):
    return {warning.rpartition(": ")[2] for warning in source.warnings if warning.startswith("skipping")}


def test_subdirectories_are_read_in_name_order_without_capture_times(tmp_path):
    names = ["top.jpg", "100MEDIA/DJI_0001.JPG", "100MEDIA/DJI_0002.JPG", "101MEDIA/DJI_0001.JPG"]
    for name in names:
        write_photo(tmp_path / name)
    source = open_source(tmp_path)
    assert read_labels(source) == source.file_names == names
    assert source.warnings == []


def test_capture_time_orders_photos_across_counter_rollover(tmp_path):
    write_timed_photo(tmp_path / "IMG_9998.JPG", 1)
    write_timed_photo(tmp_path / "IMG_9999.JPG", 2)
    write_timed_photo(tmp_path / "IMG_0001.JPG", 3)
    write_photo(tmp_path / "IMG_0002.JPG")
    expected = ["IMG_9998.JPG", "IMG_9999.JPG", "IMG_0001.JPG", "IMG_0002.JPG"]
    assert read_labels(open_source(tmp_path)) == expected
    assert read_labels(open_source(sorted(tmp_path.iterdir()))) == expected
    assert read_labels(open_source(tmp_path, order_by_name=True)) == sorted(expected)


def test_arguments_keep_their_order_unless_it_is_alphabetical(tmp_path):
    levels_by_name = {"GX010001.MP4": 10, "GX020001.MP4": 20, "GX010002.MP4": 30}
    paths = [write_clip(tmp_path / name, level) for name, level in levels_by_name.items()]
    assert read_labels(open_source(sorted(paths))) == [10, 10, 20, 20, 30, 30]
    assert read_labels(open_source(paths[::-1])) == [30, 30, 20, 20, 10, 10]


def test_photos_and_videos_form_one_sequence_by_capture_time(tmp_path):
    write_clip(tmp_path / "a.mp4", 20, 30)
    write_clip(tmp_path / "b.mp4", 10, 10)
    write_timed_photo(tmp_path / "c.jpg", 20)
    source = open_source(tmp_path)
    assert read_labels(source) == [10, 10, "c.jpg", 20, 20]
    assert min(np.diff([frame.stamp_ns for frame in source])) > 0
    numbered_source = open_source(tmp_path, order_by_name=True)
    assert numbered_source.file_names == ["c.jpg"]
    assert get_skipped_names(numbered_source) == {"a.mp4, b.mp4"}


def test_unreadable_first_video_costs_one_frame(tmp_path):
    (tmp_path / "DJI_0001.MP4").write_bytes(bytes(100))
    write_clip(tmp_path / "DJI_0002.MP4", 10)
    source = open_source(tmp_path)
    assert read_labels(source) == ["DJI_0001.MP4", 10, 10]
    (warning,) = source.warnings
    assert isinstance(warning, DataLossMessage)
    assert "DJI_0001.MP4" in warning


@pytest.mark.parametrize("is_pattern", [False, True])
def test_proxies_raw_twins_and_live_photo_videos_are_skipped_by_name(tmp_path, is_pattern):
    write_clip(tmp_path / "GX010001.MP4", 10)
    write_clip(tmp_path / "GL010001.LRV", 20)
    write_photo(tmp_path / "GX010001.THM")
    write_photo(tmp_path / "IMG_0001.JPG")
    write_clip(tmp_path / "IMG_0001.MOV", 30)
    for name in ("IMG_0001.DNG", "IMG_0001.HEIC", "IMG_0001.AAE"):
        (tmp_path / name).write_bytes(bytes(100))
    source = open_source(sorted(tmp_path.iterdir()) if is_pattern else tmp_path)
    assert read_labels(source) == [10, 10, "IMG_0001.JPG"]
    skipped_names = {name for names in get_skipped_names(source) for name in names.split(", ")}
    assert skipped_names == {"GL010001.LRV", "GX010001.THM", "IMG_0001.MOV", "IMG_0001.DNG", "IMG_0001.HEIC"}
    assert not any(isinstance(warning, DataLossMessage) for warning in source.warnings)


def test_video_with_poster_image_is_read(tmp_path):
    write_photo(tmp_path / "flight.jpg")
    write_clip(tmp_path / "flight.mp4", 10)
    assert read_labels(open_source(tmp_path)) == ["flight.jpg", 10, 10]


def test_links_copies_and_conversions_are_read_once(tmp_path):
    card = tmp_path / "card"
    photo = write_timed_photo(card / "photos" / "1.jpg", 1)
    write_photo(tmp_path / "outside.jpg")
    shutil.copytree(card / "photos", card / "photos_backup")
    write_timed_photo(card / "photos" / "small" / "1.jpg", 1, size=(48, 36))
    (card / "latest.jpg").symlink_to(photo)
    (card / "alias").symlink_to("photos")
    (card / "parent").symlink_to("..")
    source = open_source(card)
    assert read_labels(source) == ["photos/1.jpg"]
    assert [warning.split()[1] for warning in source.warnings] == ["4", "1"]


def test_earlier_run_and_derived_images_are_skipped_by_name(tmp_path):
    for name in ("rgb/1.jpg", "depth/1.jpg", "run/keyframes/0.jpg", ".Trashes/2.jpg"):
        write_photo(tmp_path / name)
    for name in ("run.json", "decisions.csv"):
        (tmp_path / "run" / name).touch()
    source = open_source(tmp_path)
    assert read_labels(source) == ["rgb/1.jpg"]
    assert get_skipped_names(source) == {"depth/1.jpg", "run/keyframes/0.jpg"}


def test_directory_of_raw_images_is_refused_by_name(tmp_path):
    (tmp_path / "1.CR3").write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"1 raw.*1\.CR3"):
        open_source(tmp_path)


@pytest.mark.parametrize("pattern", ["DJI_{index:04}_{camera}.JPG", "cam_{camera}/{index}.jpg"])
def test_simultaneous_cameras_are_read_in_turn_with_their_own_stamps(tmp_path, pattern):
    names = [pattern.format(index=index, camera=camera) for camera in "TW" for index in range(4)]
    for index, name in enumerate(names):
        write_timed_photo(tmp_path / name, index % 4)
    source = open_source(tmp_path)
    assert [(frame.name, frame.stamp_ns // 10**9 % 60) for frame in source] == list(
        zip(names, [0, 1, 2, 3] * 2, strict=True)
    )
    assert "2 cameras" in source.warnings[0]


def test_simultaneous_videos_are_read_camera_by_camera(tmp_path):
    for name, level in {"0001_T": 10, "0002_T": 20, "0001_W": 30, "0002_W": 40}.items():
        write_clip(tmp_path / f"DJI_{name}.MP4", level)
    assert read_labels(open_source(tmp_path))[::2] == [10, 20, 30, 40]


@pytest.mark.parametrize("pattern", ["IMG_{capture:04}_{band}.tif", "DJI_{capture:03}{band}.TIF"])
def test_replay_copies_every_band_of_saved_captures(tmp_path, pattern):
    card = tmp_path / "card"
    card.mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8)
    for capture in range(3):
        for band in range(1, 4):
            xmp = f'<a dji:CaptureUUID="{capture}"><Camera:BandName>{band}</Camera:BandName></a>'.encode()
            tags = {ImageTag.XMP: xmp} if pattern.startswith("DJI") else {}
            Image.fromarray(pixels // band).save(card / pattern.format(capture=capture, band=band), tiffinfo=tags)
    assert read_labels(open_source(card)) == [pattern.format(capture=capture, band=1) for capture in range(3)]
    assert main(["replay", str(card), "--out", str(tmp_path / "run")]) == 0
    expected = {
        name: (card / name).read_bytes() for name in (pattern.format(capture=0, band=band) for band in (1, 2, 3))
    }
    assert {path.name: path.read_bytes() for path in (tmp_path / "run" / "bands").iterdir()} == expected


def test_numbered_tiffs_of_one_scan_are_not_bands(tmp_path):
    for index in range(1, 21):
        cv2.imwrite(str(tmp_path / f"scan001_{index}.tif"), np.zeros((48, 64), np.uint8))
    assert open_source(tmp_path).frame_count == 20


def test_names_give_stamps_despite_stray_file(tmp_path):
    stamps_ns = [1_700_000_000 * 10**9 + index * 50_000_000 for index in range(4)]
    for stamp_ns in stamps_ns:
        write_photo(tmp_path / f"{stamp_ns}.jpg", DateTimeOriginal="2023:11:14 23:13:20")
    write_photo(tmp_path / "0_logo.jpg")
    assert [frame.stamp_ns for frame in open_source(tmp_path)] == [0, *stamps_ns]


def test_session_time_with_counter_gives_no_stamps(tmp_path):
    for index in range(6):
        write_photo(tmp_path / f"20240506_120000_{index:03}.jpg")
    assert [frame.stamp_ns for frame in open_source(tmp_path)] == [index * 10**9 for index in range(6)]


@pytest.mark.parametrize("size", [(16, 16), (100, 100)])
def test_first_image_that_does_not_fit_the_mask_or_calibration_costs_one_row(tmp_path, size):
    write_photo(tmp_path / "card" / "0.jpg", size=size)
    for name in ("1.jpg", "2.jpg"):
        write_photo(tmp_path / "card" / name)
    cv2.imwrite(str(tmp_path / "mask.png"), np.full((48, 64), 255, np.uint8))
    (tmp_path / "camera.yaml").write_text(
        "resolution: [64, 48]\nintrinsics: [60, 60, 31.5, 23.5]\ndistortion_coeffs: []"
    )
    source = open_source(tmp_path / "card", tmp_path / "camera.yaml")
    results = process_frames(source, Gate(None, GateConfig(mask=str(tmp_path / "mask.png"))))
    assert [decision.reason == "unreadable" for _, decision in results] == [True, False, False]


def test_pairs_refuses_too_many_images_before_reading_any(tmp_path, capsys):
    for index in range(5001):
        (tmp_path / f"{index}.jpg").touch()
    assert main(["pairs", str(tmp_path), "--out", str(tmp_path / "verdicts.csv")]) == 1
    assert "5001 images" in capsys.readouterr().err
