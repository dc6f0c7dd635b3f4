"""The active faults. Each is logged once, and listed on /diagnostics for as long as it lasts."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

MIN_LOG_INTERVAL_S = 10.0  # between two log lines of one category
FAULT_TIMEOUT_S = 3.0  # a fault that is not reported again ends after this time
MAX_MESSAGE_LENGTH = 600


class Fault(NamedTuple):
    message: str
    is_error: bool  # frames are not processed or not recorded; otherwise it is a warning
    report_time_s: float  # monotonic


class FaultLog:
    """Holds one fault per category. The caller reports a fault repeatedly while it lasts."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._faults: dict[str, Fault] = {}
        self._logged_messages: dict[str, str] = {}
        self._log_times_s: dict[str, float] = {}

    def report_warning(self, category: str, message: str) -> None:
        self._report_fault(category, message, is_error=False)

    def report_error(self, category: str, message: str) -> None:
        self._report_fault(category, message, is_error=True)

    def clear_fault(self, category: str) -> None:
        """End a fault before its timeout. A recurrence is logged again."""
        self._faults.pop(category, None)
        self._logged_messages.pop(category, None)

    def get_active_faults(self) -> list[Fault]:
        """Return the faults reported within FAULT_TIMEOUT_S, errors first."""
        now_s = time.monotonic()
        faults = list(self._faults.values())  # a copy, because worker threads report faults too
        active_faults = [fault for fault in faults if now_s - fault.report_time_s < FAULT_TIMEOUT_S]
        return sorted(active_faults, key=lambda fault: not fault.is_error)

    def _report_fault(self, category: str, message: str, is_error: bool) -> None:
        now_s = time.monotonic()
        # The text may quote a field of a malformed ROS message.
        message = "".join(character if character.isprintable() else " " for character in message[:MAX_MESSAGE_LENGTH])
        previous = self._faults.get(category)
        if previous and now_s - previous.report_time_s > MIN_LOG_INTERVAL_S:
            self._logged_messages.pop(category, None)
        self._faults[category] = Fault(message, is_error, now_s)
        is_log_due = now_s - self._log_times_s.get(category, -math.inf) >= MIN_LOG_INTERVAL_S
        if is_log_due and message != self._logged_messages.get(category):
            self._logged_messages[category] = message
            self._log_times_s[category] = now_s
            # rclpy allows only one severity per call site.
            if is_error:
                self._logger.error(message)
            else:
                self._logger.warning(message)
