import subprocess
import sys


def test_demo_prints_keyframes_and_exits():
    output = subprocess.check_output([sys.executable, "-m", "critcam_ros", "demo", "--frames", "60"], text=True)
    assert "keyframe  baseline" in output
    assert output.splitlines()[-1].startswith("60 frames: ")
