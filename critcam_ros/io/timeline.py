"""Elapsed time from stamps that may glitch, and from clocks that may restart or be set."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from statistics import median_low
from typing import TypeVar

LOOKAHEAD_COUNT = 5  # the default limit on a run of glitched stamps; this many items are held in memory
MAX_REGULAR_STEP_RATIO = 1.5  # step / period
MAX_FINAL_STEP_RATIO = 1000  # step / period; no later stamp can confirm the last one
MAX_GAP_NS = 365 * 86_400 * 10**9  # a longer step is a clock that was set, as from the time since boot to UTC
MIN_CLOCK_STEP_NS = 500_000_000  # the smallest forward step of the clock that log times can reveal
_HISTORY_LENGTH = 9

Item = TypeVar("Item")


def repair_stamps(
    items: Iterable[Item], get_stamp_ns: Callable[[Item], int], lookahead_count: int = LOOKAHEAD_COUNT
) -> Iterator[tuple[Item, int]]:
    """Yield each item with its stamp in nanoseconds, which is interpolated if it is a glitch.

    A glitch is a run of at most `lookahead_count` stamps that is out of order with the stamps around it. Gaps and
    lasting steps of the clock are left as they are. Items are read ahead only after an irregular step.
    """
    iterator = iter(items)
    pending_items: deque[Item] = deque()
    history_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)
    while True:
        pending_items.extend(islice(iterator, 0 if pending_items else 1))
        if not pending_items:
            return
        stamp_ns = get_stamp_ns(pending_items[0])
        period_ns = estimate_period_ns(history_ns)
        if history_ns and not 0 <= stamp_ns - history_ns[-1] <= MAX_REGULAR_STEP_RATIO * period_ns:
            pending_items.extend(islice(iterator, lookahead_count + 1 - len(pending_items)))
            stamps_ns = list(map(get_stamp_ns, pending_items))
            stamp_ns = _repair_first_stamp(stamps_ns, history_ns[-1], period_ns or estimate_period_ns(stamps_ns))
        history_ns.append(stamp_ns)
        yield pending_items.popleft(), stamp_ns


def measure_elapsed_times(
    items: Iterable[Item],
    get_stamp_ns: Callable[[Item], int],
    get_log_ns: Callable[[Item], int | None] = lambda _: None,
    lookahead_count: int = LOOKAHEAD_COUNT,
) -> Iterator[tuple[Item, int]]:
    """Yield each item with the nanoseconds since the first, which never decrease.

    A step of the clock counts as one period. A forward step is told from a gap in the recording by its size or, if
    `get_log_ns` returns the times at which the items were received, by those.
    """
    history_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)
    log_history_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)
    min_latency_ns = 0  # log time - stamp, since the last step; a recorder that stalls only increases the latency
    elapsed_ns = 0
    for item, stamp_ns in repair_stamps(items, get_stamp_ns, lookahead_count):
        log_ns = get_log_ns(item)
        latency_ns = 0 if log_ns is None else log_ns - stamp_ns
        step_ns = stamp_ns - history_ns[-1] if history_ns else 0
        log_step_ns = log_ns - log_history_ns[-1] if log_ns is not None and log_history_ns else 0
        if not history_ns:
            min_latency_ns = latency_ns
        elif not 0 <= step_ns <= MAX_GAP_NS:
            step_ns = estimate_period_ns(history_ns) or max(log_step_ns, 0)
            min_latency_ns = latency_ns
        elif log_ns is not None and latency_ns < min_latency_ns - MIN_CLOCK_STEP_NS:
            # Log times are no reference if they run at another rate, as in a simulation or a converted bag.
            period_ns = estimate_period_ns(history_ns)
            if not period_ns or period_ns / 2 < estimate_period_ns(log_history_ns) < 2 * period_ns:
                step_ns = min(max(log_step_ns, 0), step_ns)
        min_latency_ns = min(min_latency_ns, latency_ns)
        history_ns.append(stamp_ns)
        if log_ns is not None:
            log_history_ns.append(log_ns)
        elapsed_ns += step_ns
        yield item, elapsed_ns


def _repair_first_stamp(stamps_ns: Sequence[int], previous_ns: int, period_ns: int) -> int:
    """Return the first of `stamps_ns`, or its interpolation if a later stamp continues from `previous_ns`."""
    step_ns = stamps_ns[0] - previous_ns
    if len(stamps_ns) == 1 and 0 < MAX_FINAL_STEP_RATIO * period_ns < step_ns:
        return previous_ns + period_ns
    for step_count, (earlier_ns, later_ns) in enumerate(pairwise(stamps_ns), 2):
        is_out_of_order = step_ns < 0 or later_ns < earlier_ns
        residual_ns = later_ns - previous_ns - step_count * period_ns
        if is_out_of_order and later_ns >= previous_ns and 2 * abs(residual_ns) <= abs(step_ns - period_ns):
            return previous_ns + (later_ns - previous_ns) // step_count
    return stamps_ns[0]


def estimate_period_ns(stamps_ns: Iterable[int]) -> int:
    """Return the median forward step, or 0 if there is none."""
    return median_low([later - earlier for earlier, later in pairwise(stamps_ns) if later > earlier] or [0])
