"""A worker thread for tasks that must not delay decisions."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from critcam_ros.ros.diagnostics.fault_log import FaultLog


class BackgroundWorker:
    """Runs one task at a time. A new task cancels the previous one unless that has started."""

    def __init__(self, name: str, fault_log: FaultLog) -> None:
        self._name = name
        self._fault_log = fault_log
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix=name)
        self._latest_future: Future | None = None
        self.cancelled_count = 0

    def submit_task(self, task: Callable[..., None], *arguments: Any) -> None:
        if self._latest_future and self._latest_future.cancel():
            self.cancelled_count += 1
        self._latest_future = self._executor.submit(self._run_task, task, *arguments)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _run_task(self, task: Callable[..., None], *arguments: Any) -> None:
        try:
            task(*arguments)
        except Exception as error:
            self._fault_log.report_warning(self._name, f"the {self._name} failed: {error!r}")
