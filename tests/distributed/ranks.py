"""Run on every rank: all the scenarios, with a line of output for each that passes on all of them."""

import os
import sys
import warnings

import pytest
import threadpoolctl

import minigrad as mg
from minigrad import distributed as dist
from minigrad._base import dispatch
from tests import emulator
from tests.distributed import chance, collectives, training
from tests.emulator import nccl


def check_threads():
    import scipy.linalg  # noqa: F401 (another BLAS, loaded after init)

    share = max(len(os.sched_getaffinity(0)) // dist.world_size(), 1)
    counts = {library["num_threads"] for library in threadpoolctl.threadpool_info()}
    assert counts == {mg.get_num_threads()} == {share}


def run(route, device):
    for scenario in collectives.SCENARIOS + training.SCENARIOS + chance.SCENARIOS:
        scenario(device)
        dist.barrier()
        if dist.rank() == 0:
            print(route, scenario.__name__, flush=True)


def run_on_gpus(route):
    """Two ranks have a GPU each. Of three, two share one, which rules out NCCL."""
    nccl.install(sys.modules)
    dist.init("cuda")
    assert mg.cuda.current_device() == dist.local_rank() % 2
    elsewhere = mg.ones(3, device=f"cuda:{1 - dist.rank() % 2}")
    if route == "staged" and dist.rank() == 0:
        with pytest.warns(UserWarning, match="through the host, because ranks share a GPU"):
            dist.all_reduce(mg.ones(1, device="cuda"))
    else:
        dist.all_reduce(mg.ones(1, device="cuda"))
    dist.all_reduce(elsewhere)
    assert elsewhere.tolist() == [dist.world_size()] * 3
    if route == "nccl":
        model = dist.DistributedDataParallel(mg.nn.Linear(4, 2).to("cuda"))
        loss, waits = model(training.inputs(0, "cuda")).sum(), emulator.counts["sync"]
        loss.backward()
        assert emulator.counts["sync"] == waits
    run(route, "cuda")
    assert set(nccl.calls) == ({"allReduce", "broadcast", "allGather"} if route == "nccl" else set())


if __name__ == "__main__":
    warnings.simplefilter("error")
    dist.init(timeout=120)
    check_threads()
    with dispatch.settings(kernels=False):  # they are tested elsewhere, and each rank would compile them
        run("cpu", "cpu")
        with emulator.emulating():
            run_on_gpus("nccl" if dist.world_size() == 2 else "staged")
