import os
import sys

# Idle BLAS threads count as CPU time. NumPy reads the variable on import, and child processes inherit it.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("CRITCAM_MODEL", None)  # the page reports the shipped model, or those of --models
# Without cached bytecode, a command's start-up time would be mostly compilation.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

from benchmarks.cli import main  # noqa: E402

main()
