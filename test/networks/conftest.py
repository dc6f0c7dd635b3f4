import pytest

from critcam_ros.simulation.augmentations import cache_frames
from critcam_ros.simulation.sequences import render_sequence


@pytest.fixture(scope="session")
def sequence():
    """Return a short rendered sequence with a baseline of about 0.06 scene depths between frames."""
    return cache_frames(
        render_sequence("sideways", 3, frames=8, size=(192, 144), speed=0.06, pitch_deg=25, texture="leaves")
    )
