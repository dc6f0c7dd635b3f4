import weakref

import numpy as np
import pytest

from critcam_ros import GateConfig, InputError, judge_pair
from critcam_ros.export.pair_verdicts import format_verdict_row
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import RawImage
from critcam_ros.pipelines.pairs import classify_pairs, iterate_pairs
from critcam_ros.simulation.sequences import render_sequence

PAIRS = [(0, 7), (1, 7), (7, 2), (3, 3), (0, 7), (3, 7), (4, 7), (0, 1), (5, 6)]


@pytest.fixture(scope="module")
def frames():
    """Return eight frames, of which frame 6 is unreadable."""
    sequence = render_sequence("sideways", 1, frames=8, size=(320, 240))
    images = [RawImage(image.tobytes(), 320, 240, 320, "mono8") for image in sequence.frames()]
    images[6] = None
    return [Frame(index, image, sequence.camera, index=index) for index, image in enumerate(images)]


def test_classify_pairs_equals_judge_pair_for_every_pair(frames):
    rows = [format_verdict_row(*pair, estimate) for pair, estimate in classify_pairs(frames, PAIRS, GateConfig())]
    expected_rows = [
        format_verdict_row(first, second, judge_pair(frames[first].pixels, frames[second].pixels, frames[first].camera))
        for first, second in set(PAIRS[:-1])
    ]
    assert sorted(rows) == sorted([*expected_rows, "5,6,unknown" + "," * 13])


@pytest.mark.parametrize(
    ("max_cache_size", "expected_order"),
    [(500, [0, 1, 2, 3, 4, 5, 6, 7]), (1, [0, 1, 3, 7, 1, 7, 2, 7, 3, 7, 4, 7, 5, 6])],
)
def test_iterate_pairs_prepares_frames_again_only_when_cache_is_full(max_cache_size, expected_order):
    prepared_order = []
    live_results = weakref.WeakValueDictionary()

    def prepare_frame(index):
        prepared_order.append(index)
        live_results[len(prepared_order)] = result = np.array(index)
        assert len(live_results) <= max_cache_size + 3  # the new result, and the two of the last pair
        return result

    results = iterate_pairs(lambda: range(9), PAIRS, prepare_frame, max_cache_size)
    values = [(pair, (int(first), int(second))) for pair, first, second in results]
    assert sorted(values) == sorted((pair, pair) for pair in set(PAIRS))
    assert prepared_order == expected_order


def test_classify_pairs_rejects_out_of_range_frame_after_valid_pairs(frames):
    results = classify_pairs(frames, [(0, 8), (0, 1)], GateConfig())
    assert next(results)[0] == (0, 1)
    with pytest.raises(InputError, match="frame 8; expected 0 to 7"):
        next(results)
