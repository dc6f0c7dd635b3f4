"""The commands that need the extra `networks`, where it is missing."""

import subprocess
import sys

import pytest

from critcam_ros.cli.main import main


@pytest.mark.parametrize(
    "argv",
    [
        ["depth", "train", "video.mp4", "--out", "model"],
        ["depth", "predict", "video.mp4", "--model", "model", "--out", "depths"],
        ["report", "run", "--edge-weights", "cnn", "--depth-model", "model"],
    ],
)
def test_missing_torch_names_extra_in_one_line(argv, tmp_path):
    code = f"import sys\nsys.modules['torch'] = None\nfrom critcam_ros.cli.main import main\nsys.exit(main({argv}))"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert (
        process.stderr == "critcam: error: torch is missing; install its extra: pip install 'critcam_ros[networks]'\n"
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [(["--edge-weights", "both"], "expected --depth-model"), (["--depth-model", "model"], "expected --edge-weights")],
)
def test_report_rejects_incomplete_cnn_options(options, expected_message, capsys):
    assert main(["report", "run", *options]) == 1
    assert expected_message in capsys.readouterr().err
