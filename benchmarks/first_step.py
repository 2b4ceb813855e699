"""Time a model's first two training steps in a fresh process, with an empty kernel cache and a full one."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_STEPS = """
import sys, time
from networks import ALL_NETWORKS, Framework
step = ALL_NETWORKS[sys.argv[1]](Framework("minigrad"))
for _ in range(2):
    start = time.perf_counter()
    step()
    print(time.perf_counter() - start)
"""


def first_steps(name: str, cache: str) -> list[float]:
    command, variables = [sys.executable, "-c", _STEPS, name], os.environ | {"MINIGRAD_CACHE_DIR": cache}
    return list(
        map(float, subprocess.check_output(command, cwd=Path(__file__).parent, env=variables).split())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["cnn", "gpt"])
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as cache:
            (cold, _), (warm, later) = first_steps(name, cache), first_steps(name, cache)
        print(f"{name}: {cold:.2f} s with an empty cache, {warm:.2f} s with a full one, then {later:.2f} s")
