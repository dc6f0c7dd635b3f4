"""Every bag format: intact, split, truncated and corrupt."""

import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import open_source

from support.recordings import BAG_FORMATS, START_NS, STEP_NS, make_noise_images, make_sequence_records, write_bag

CAMERA = Camera(64, 48, 60, 61, 31, 23, (-0.2, 0.05, 0.001, 0.002, 0))
IMAGES = make_noise_images(40)
SQLITE_PAGE_BYTES = 4096
SQLITE_INTERIOR_PAGE_TYPE = 0x05


def write_images(directory, bag_format, images, camera=None, **options):
    return write_bag(directory, bag_format, make_sequence_records(bag_format, images, camera), **options)


def read_images(path):
    """Return the pixels of the frames and the warnings, or no pixels and the message of the InputError."""
    try:
        source = open_source(path)
    except InputError as error:
        return [], [str(error)]
    return [frame.pixels for frame in source], source.warnings


def snapshot_directory(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def find_last_page_indices(database, images):
    """Return for each image the index of the last page of the SQLite file that holds a part of its row."""
    pages = np.frombuffer(database, np.uint8).reshape(-1, SQLITE_PAGE_BYTES).copy()
    # A root page that has become an interior page keeps stale copies of its rows, unless secure_delete is on.
    pages[pages[:, 0] == SQLITE_INTERIOR_PAGE_TYPE] = 0
    live_data = pages.tobytes()
    page_indices = []
    offset = 0
    for image in images:
        # A row starts in a leaf page and ends in its last overflow page, and either may be later in the file.
        data = image.tobytes()
        fragments = data[:8], data[8:16], data[-16:-8], data[-8:]
        offset = max(live_data.find(fragment, max(offset - 30_000, 0), offset + 200_000) for fragment in fragments)
        assert offset > 0
        page_indices.append(offset // SQLITE_PAGE_BYTES)
    return page_indices


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_intact_bag_yields_all_frames_and_is_not_modified(tmp_path, bag_format):
    file = write_images(tmp_path / "bag", bag_format, IMAGES, CAMERA)
    snapshot = snapshot_directory(file.parent)
    for path in (file, file.parent):
        source = open_source(path)
        frames = list(source)
        assert (source.input_type, source.topic, source.frame_count, source.warnings) == (
            "bag",
            "/camera/image_raw",
            40,
            [],
        )
        assert [(frame.index, frame.stamp_ns) for frame in frames] == [(i, START_NS + i * STEP_NS) for i in range(40)]
        assert np.array_equal([frame.pixels for frame in frames], IMAGES)
        assert {frame.camera for frame in frames} == {CAMERA}
    assert snapshot_directory(file.parent) == snapshot


@pytest.mark.parametrize("bag_format", ["mcap", "mcap-unchunked", "mcap-ros1", "ros1"])
def test_truncated_bag_yields_exactly_its_complete_frames(tmp_path, bag_format):
    file = write_images(tmp_path / "bag", bag_format, IMAGES, CAMERA)
    content = file.read_bytes()
    for length in np.random.default_rng(1).integers(0, len(content), 20):
        file.write_bytes(content[:length])
        expected = [image for image in IMAGES if image.tobytes() in content[:length]]
        pixels, warnings = read_images(file)
        assert np.array_equal(pixels, expected) and warnings


@pytest.mark.parametrize(
    ("size", "image_count", "trial_count"), [((64, 48), 2000, 5), ((16, 8), 2000, 5), ((320, 240), 40, 20)]
)
def test_truncated_database_yields_every_row_whose_pages_remain(tmp_path, size, image_count, trial_count):
    """2,000 rows make a B-tree whose interior pages lie beyond most truncation points."""
    images = make_noise_images(image_count, size)
    file = write_images(tmp_path / "bag", "sqlite", images)
    content = file.read_bytes()
    rows = [image.tobytes() for image in images]
    last_page_indices = find_last_page_indices(content, images)
    for length in np.random.default_rng(2).integers(0, len(content), trial_count):
        file.write_bytes(content[:length])
        pixels, warnings = read_images(file)
        recovered = [image.tobytes() for image in pixels]
        recovered_set = set(recovered)
        page_count = length // SQLITE_PAGE_BYTES
        assert warnings
        assert recovered == [row for row in rows if row in recovered_set]
        assert {row for row, index in zip(rows, last_page_indices, strict=True) if index < page_count} <= recovered_set


@pytest.mark.parametrize("bag_format", ["mcap-zstd", "mcap-lz4", "mcap-file", "sqlite-file", "ros1-lz4", "ros1-bz2"])
def test_truncated_compressed_bag_loses_at_most_one_block(tmp_path, bag_format):
    images = make_noise_images(30, (320, 240))
    file = write_images(tmp_path / "bag", bag_format, images, chunk_size=500_000)
    content = file.read_bytes()
    frames_per_block = 7 if "bz2" in bag_format else 3
    for length in np.random.default_rng(3).integers(0, len(content), 2 if "bz2" in bag_format else 20):
        file.write_bytes(content[:length])
        pixels, warnings = read_images(file)
        assert np.array_equal(pixels, images[: len(pixels)]) and warnings
        assert len(pixels) >= int(30 * length / len(content)) - frames_per_block


@pytest.mark.parametrize("bag_format", ["ros1", "ros1-lz4"])
def test_unclosed_ros1_bag_yields_its_open_chunk(tmp_path, bag_format):
    """The recorder leaves the index offset and the open chunk's lengths at 0."""
    file = write_images(tmp_path / "bag", bag_format, IMAGES, chunk_size=10**6)
    data = bytearray(file.read_bytes())
    struct.pack_into("<Q", data, data.index(b"index_pos=") + 10, 0)
    chunk_offset = 13 + 4096 + 8 * (data[13 + 4096 : 13 + 4100] == b"    ")
    length_offset = chunk_offset + 4 + struct.unpack_from("<I", data, chunk_offset)[0]
    chunk_end = length_offset + 4 + struct.unpack_from("<I", data, length_offset)[0]
    struct.pack_into("<I", data, data.index(b"size=", chunk_offset) + 5, 0)
    struct.pack_into("<I", data, length_offset, 0)
    active_path = tmp_path / "sequence.bag.active"
    active_path.write_bytes(data[:chunk_end])
    pixels, warnings = read_images(active_path)
    assert np.array_equal(pixels, IMAGES) and "truncated" in warnings[0]


def test_database_yields_rows_from_its_write_ahead_log(tmp_path):
    file = write_images(tmp_path / "bag", "sqlite", IMAGES)
    database = sqlite3.connect(file, isolation_level=None)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("INSERT INTO messages SELECT id + 40, topic_id, timestamp, data FROM messages")
    crashed_directory = shutil.copytree(file.parent, tmp_path / "crashed")
    database.close()
    snapshot = snapshot_directory(crashed_directory)
    assert np.array_equal(read_images(crashed_directory)[0], IMAGES + IMAGES)
    assert snapshot_directory(crashed_directory) == snapshot


def test_corrupt_chunk_loses_only_its_own_frames(tmp_path):
    file = write_images(tmp_path / "bag", "mcap-zstd", IMAGES)
    data = bytearray(file.read_bytes())
    magic_offset = data.index(b"\x28\xb5\x2f\xfd", 30_000)
    data[magic_offset : magic_offset + 4] = bytes(4)
    file.write_bytes(data)
    pixels, warnings = read_images(file)
    assert len(pixels) == 33 and np.array_equal(pixels[-1], IMAGES[-1]) and "corrupt" in warnings[0]


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_split_bag_without_metadata_is_read_in_natural_order(tmp_path, bag_format):
    records = list(make_sequence_records(bag_format, IMAGES[:12], CAMERA))
    (tmp_path / "split").mkdir()
    for index in range(12):
        file = write_bag(tmp_path / str(index), bag_format, records[2 * index : 2 * index + 2])
        file.rename(tmp_path / "split" / f"sequence_{index}{file.suffix}")
    # A recorder that is killed just after a split leaves an empty file.
    (tmp_path / "split" / f"sequence_12{file.suffix}").touch()
    assert np.array_equal(read_images(tmp_path / "split")[0], IMAGES[:12])


def test_bag_warns_of_missing_file_listed_in_metadata(tmp_path):
    file = write_images(tmp_path / "bag", "mcap", IMAGES)
    with (file.parent / "metadata.yaml").open("a") as metadata:
        metadata.write("  - bag_1.mcap\n")
    _, warnings = read_images(file.parent / "metadata.yaml")
    assert warnings == ["metadata.yaml lists bag_1.mcap, which is missing: its messages are lost"]


@pytest.mark.parametrize(
    "bag_format", ["mcap", "mcap-zstd", "mcap-lz4", "sqlite", "sqlite-message", "ros1", "ros1-lz4"]
)
def test_fuzzed_bag_is_read_or_raises_input_error(tmp_path, bag_format):
    camera = Camera(8, 6, 8, 8, 4, 3)
    file = write_images(tmp_path / "bag", bag_format, make_noise_images(6, (8, 6)), camera, chunk_size=600)
    content = np.frombuffer(file.read_bytes(), np.uint8)
    is_padding = np.isin(content, (0, 32)) & np.isin(np.roll(content, 4), (0, 32))
    rng = np.random.default_rng(4)
    readable_count = 0
    for _ in range(30):
        data = content.copy()
        data[rng.choice(np.flatnonzero(~is_padding), 6)] = rng.integers(0, 256, 6)
        file.write_bytes(data.tobytes())
        pixels, messages = read_images(file)
        assert pixels or messages
        readable_count += bool(pixels)
    assert readable_count


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_reader_memory_is_independent_of_bag_length(tmp_path, bag_format):
    peak_bytes = []
    for image_count in (10, 200, 2000):  # the first run warms up
        bag = Bag(write_images(tmp_path / str(image_count), bag_format, IMAGES[:1] * image_count, CAMERA))
        tracemalloc.start()
        assert sum(1 for _ in bag.read_records(["/camera/image_raw"])) == image_count
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < peak_bytes[1] + 20_000
