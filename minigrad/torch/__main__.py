"""Run a PyTorch program on minigrad.

usage: python -m minigrad.torch script.py [arguments]
       python -m minigrad.torch -m module [arguments]
"""

import runpy
import sys
from pathlib import Path

from minigrad.torch._install import install


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    as_module = arguments[:1] == ["-m"]
    if not (arguments := arguments[as_module:]):
        sys.exit(__doc__)
    install()
    sys.argv[:] = arguments
    if as_module:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        return
    if not (script := Path(arguments[0])).exists():
        sys.exit(f"minigrad.torch: there is no file {str(script)!r}")
    sys.path[: not sys.flags.safe_path] = [str(script.resolve().parent)]  # as `python script.py` has it
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
