"""Measure CPU time, including that of child processes."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

CRITCAM_COMMAND = (sys.executable, "-m", "critcam_ros")
Result = TypeVar("Result")


class Duration(NamedTuple):
    cpu_s: float
    elapsed_s: float


def time_call(function: Callable[..., Result], *arguments: Any) -> tuple[Result, Duration]:
    """Return the result of `function(*arguments)` and its duration."""
    start_cpu_s = _get_cpu_time_s()
    start_s = time.perf_counter()
    result = function(*arguments)
    return result, Duration(_get_cpu_time_s() - start_cpu_s, time.perf_counter() - start_s)


def time_command(*command: object) -> Duration:
    """Return the duration of a command."""
    return time_call(run_command, *command)[1]


def run_command(*command: object) -> str:
    """Return the standard output of a command. If it fails, exit with its standard error."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} exited with status {process.returncode}:\n{process.stderr}")
    return process.stdout


def _get_cpu_time_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
