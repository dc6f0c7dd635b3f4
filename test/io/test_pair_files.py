import re

import numpy as np
import pytest

from critcam_ros import InputError
from critcam_ros.io.pair_files import read_pairs

IMAGE_NAMES = ["a.jpg", "b, c.jpg", "d.jpg", "d.jpg", *map("{}.png".format, range(10))]


def parse_pairs(directory, text):
    (directory / "pairs.csv").write_bytes(text.encode())
    return read_pairs(directory / "pairs.csv", IMAGE_NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "first,second\n0,1\n12,4\n",
        '\ufeff"First" ; "Second";\r\n0;1;\r\n;;\r\n12,0;4,00;',
        "sep=;\nThe first and the second frame\n\nfirst;second\n0;1\n12;4",
        "label,second,first\ngood,1,0\n# checked\nbad,4.0,12.0\n",
        "# first second\n0  1\n 12 4\n",
        "0\t1\r12\t4",
        "0.000e+00 1.000e+00\n1.200e+01 4E+00",
        'a.jpg,"b, c.jpg"\n8.png, 0.png',
    ],
)
def test_read_pairs_accepts_csv_dialects(tmp_path, text):
    assert parse_pairs(tmp_path, text) == [(0, 1), (12, 4)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no pairs"),
        pytest.param("0,1\n" * 1_000_001, "limit of 1,000,000 lines", id="long"),
        ("i,j\n0,1", "line 1: 'i' is neither"),
        ("7,0,1", "line 1: 3 cells; expected 2, or a header"),
        ("first,second\n0,1\n2", "line 3: '' is neither"),
        ("first,second\n0,1,000", "line 2: 3 cells; expected at most the header's 2"),
        ("first,second\n#REF!,1", "'#REF!'"),
        ("first,second\n-1,1", "'-1'"),
        ("first,second\n0,1.5", "'1.5'"),
        ("first,second\n0,1.000", "'1.000'"),
        ("first,second\n0,14", "no frame 14; expected 0 to 13"),
        ("a.jpg d.jpg", "'d.jpg' is neither a frame number nor a unique image name"),
    ],
)
def test_read_pairs_error_names_line_and_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_pairs(tmp_path, text)


def test_read_pairs_returns_valid_frames_or_one_line_error_for_fuzzed_input(tmp_path):
    rng = np.random.default_rng(0)
    pairs = []
    messages = []
    for _ in range(300):
        characters = np.array(list("first,second\n0,1\n12,4\n3,a.jpg\n"))
        characters[rng.integers(0, len(characters), 2)] = rng.choice(list(',;\t |"\n\r#-.09²'), 2)
        try:
            pairs += parse_pairs(tmp_path, "".join(characters))
        except InputError as error:
            messages.append(str(error))
    assert pairs and messages
    assert {frame for pair in pairs for frame in pair} <= set(range(len(IMAGE_NAMES)))
    for message in messages:
        assert re.fullmatch(rf"{re.escape(str(tmp_path))}/pairs\.csv: line \d+: [^\r\n]+", message)
