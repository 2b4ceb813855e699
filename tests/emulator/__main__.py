"""Runs a script or a module with the real CuPy on the pretend driver.

python -m tests.emulator [--dry] script.py [arguments]
python -m tests.emulator [--dry] -m pytest [arguments]
"""

import contextlib
import os
import runpy
import sys

from tests import emulator
from tests.emulator import driver

arguments = sys.argv[1:]
dry = arguments[:1] == ["--dry"]
module = arguments[dry : dry + 1] == ["-m"]
sys.argv = arguments[dry + module :]
if not sys.argv:
    sys.exit(__doc__)
os.environ[emulator.USE_DRIVER] = "1"  # for pytest's workers too
emulator.install()
with driver.dry() if dry else contextlib.nullcontext():
    if module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
