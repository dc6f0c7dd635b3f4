import logging
import signal
from pathlib import Path

import pytest

# With ROS sourced, launch_testing sets a logger class whose records never reach `caplog`.
logging.setLoggerClass(logging.Logger)
# A shell starts a background job with SIGINT ignored, and the commands under test keep that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """Return the directory of real sequences, bags and calibrations next to the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("no real sequences: ../shared is absent")
    return directory
