"""The sizes of the thread pools in a command's process."""

import json
import os
import subprocess
import sys

import pytest

PRINT_THREAD_COUNTS = """
import contextlib, io, json
from critcam_ros.cli.main import main
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    main(["--version"])
import cv2, numpy, threadpoolctl
pools = threadpoolctl.threadpool_info()
blas_counts = {pool["num_threads"] for pool in pools if pool["internal_api"] == "openblas"}
print(json.dumps({"blas": max(blas_counts, default=None), "opencv": cv2.getNumThreads()}))
"""


def run_python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")
@pytest.mark.parametrize(
    ("variables", "expected_count"),
    [
        ({}, 1),
        ({"OPENBLAS_NUM_THREADS": "2", "OPENCV_FOR_THREADS_NUM": "2"}, 2),
        ({"OMP_NUM_THREADS": "2", "OPENCV_FOR_THREADS_NUM": "2"}, 2),
    ],
)
def test_command_defaults_to_one_thread_unless_user_sets_count(variables, expected_count):
    thread_counts = json.loads(run_python(PRINT_THREAD_COUNTS, **variables))
    if thread_counts["blas"] is None:
        pytest.skip("NumPy does not use OpenBLAS")
    assert thread_counts == {"blas": expected_count, "opencv": expected_count}


def test_library_import_sets_no_thread_variable():
    code = "import os, critcam_ros.cli.main\nfrom critcam_ros import Gate\nprint(*os.environ)"
    assert b"THREADS" not in run_python(code)
