"""What each benchmark step asks of the device, and its host time.

python -m tests.emulator --dry -m tests.emulator.launches [network ...]
"""

import collections
import sys

import minigrad as mg
from benchmarks.networks import NETWORKS, Framework
from tests.emulator import driver
from tests.emulator.cudnn import standing_in


def report(title, step):
    step(), step()
    with driver.recording() as done:
        step()
    kinds = dict(collections.Counter(work.kind for work in done))
    print(f"{title}: {kinds}, host {driver.host_seconds(step) * 1e3:.2f} ms")
    for name, count in collections.Counter(work.name for work in done).most_common():
        print(f"{count:6} {name[:100]}")


if __name__ == "__main__":
    with standing_in():
        for name in sys.argv[1:] or ("mlp", "cnn", "resnet", "lstm", "gpt"):
            step = NETWORKS[name](Framework("minigrad", device="cuda"))
            report(f"{name} in float32", step)
            step.loss = mg.amp.autocast("cuda", mg.bfloat16)(step.loss)
            report(f"{name} in bfloat16", step)
