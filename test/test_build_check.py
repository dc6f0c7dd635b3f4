import runpy
import shutil
import subprocess
import sys

import pytest

from critcam_ros.build_check import PACKAGE_DIRECTORY


@pytest.mark.parametrize("source", ["frontend/point_kernels.py", "frontend/primitives.pxd", "c_api.pxd"])
def test_kernel_import_fails_after_source_change(tmp_path, source):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "critcam_ros", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "critcam_ros" / source).open("a") as file:
        file.write("# changed\n")
    command = [sys.executable, "-c", "import critcam_ros.frontend.point_kernels"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "point_kernels has changed since it was compiled; run `make venv`" in result.stderr


def test_uncompiled_kernel_fails_at_import():
    pytest.importorskip("cython")
    name = "critcam_ros.frontend.point_kernels"
    with pytest.raises(ImportError, match=f"{name} is not compiled for this Python"):
        runpy.run_path(str(PACKAGE_DIRECTORY / "frontend" / "point_kernels.py"), run_name=name)
