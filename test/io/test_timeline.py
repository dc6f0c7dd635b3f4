"""Elapsed time across glitched stamps and steps of the clock."""

from operator import itemgetter

import numpy as np
import pytest

from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.gate.decision import Decision
from critcam_ros.io.timeline import measure_elapsed_times, repair_stamps

START_NS = 1_700_000_000 * 10**9
TIMES_NS = np.arange(100) * 50_000_000
SECOND_NS = 10**9


def shift_stamps(indices, shift_ns):
    stamps_ns = START_NS + TIMES_NS
    stamps_ns[indices] += shift_ns
    return stamps_ns.tolist()


def measure_times_ns(stamps_ns, log_times_ns=None):
    records = zip(stamps_ns, log_times_ns or [None] * len(stamps_ns), strict=True)
    return [elapsed_ns for _, elapsed_ns in measure_elapsed_times(records, itemgetter(0), itemgetter(1))]


@pytest.mark.parametrize("indices", [[1], [40], slice(40, 44), slice(9, 95, 10)])
@pytest.mark.parametrize("shift_ns", [-START_NS, -SECOND_NS, -SECOND_NS // 10, SECOND_NS // 10, 3600 * SECOND_NS])
def test_elapsed_time_ignores_glitched_stamps(indices, shift_ns):
    assert measure_times_ns(shift_stamps(indices, shift_ns)) == TIMES_NS.tolist()


@pytest.mark.parametrize("shift_ns", [-SECOND_NS, 3600 * SECOND_NS])
def test_elapsed_time_ignores_glitch_of_last_stamp(shift_ns):
    assert measure_times_ns(shift_stamps([99], shift_ns)) == TIMES_NS.tolist()


@pytest.mark.parametrize("shift_ns", [-START_NS, -2 * SECOND_NS, START_NS])
def test_elapsed_time_continues_when_clock_restarts_or_is_set(shift_ns):
    assert measure_times_ns(shift_stamps(slice(40, None), shift_ns)) == TIMES_NS.tolist()


@pytest.mark.parametrize("indices", [slice(1, None), slice(40, None), slice(40, 60)])
def test_log_times_reveal_forward_step_of_clock(indices):
    assert measure_times_ns(shift_stamps(indices, 30 * SECOND_NS), TIMES_NS.tolist()) == TIMES_NS.tolist()


def test_elapsed_time_includes_gap_in_recording():
    stamps_ns = shift_stamps(slice(40, None), 30 * SECOND_NS)
    expected = [stamp_ns - START_NS for stamp_ns in stamps_ns]
    converter_log_times_ns = list(range(100))
    for log_times_ns in (None, stamps_ns, converter_log_times_ns):
        assert measure_times_ns(stamps_ns, log_times_ns) == expected


def test_repair_stamps_keeps_irregular_increasing_stamps():
    stamps_ns = np.random.default_rng(0).exponential(SECOND_NS, 500).astype(int).cumsum().tolist()
    assert [stamp_ns for _, stamp_ns in repair_stamps(stamps_ns, int)] == stamps_ns


@pytest.mark.parametrize("shift_ns", [-SECOND_NS, 3600 * SECOND_NS])
def test_decision_table_times_ignore_run_of_glitched_stamps(shift_ns):
    stamps_ns = shift_stamps(slice(40, 55), shift_ns)
    table = DecisionTable(Decision(frame=index, stamp_ns=stamp_ns) for index, stamp_ns in enumerate(stamps_ns))
    assert np.allclose(table.times_s, TIMES_NS / 1e9)
