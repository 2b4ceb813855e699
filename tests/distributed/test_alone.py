"""One process, which needs no MPI; and what is said when a launch cannot work."""

import sys
import types

import pytest

import minigrad as mg
from minigrad import distributed as dist
from minigrad._base import dispatch
from minigrad.distributed import _group, _job, _nccl
from tests import emulator
from tests.distributed import chance, collectives, training
from tests.emulator import nccl


@pytest.fixture(autouse=True)
def without_mpi(monkeypatch):
    monkeypatch.setattr(_job, "_joined", None)
    monkeypatch.setitem(sys.modules, "mpi4py", None)


@pytest.mark.parametrize("scenario", collectives.SCENARIOS + training.SCENARIOS + chance.SCENARIOS)
def test_scenarios(scenario):
    with dispatch.settings(kernels=False):
        scenario("cpu")


def test_init(device):
    assert not dist.is_initialized()
    dist.init(device)
    assert (dist.is_initialized(), dist.rank(), dist.local_rank(), dist.world_size()) == (True, 0, 0, 1)
    with pytest.raises(ValueError, match="timeout must be a positive"):
        dist.init(timeout=0)


def test_a_launch_that_cannot_work_is_explained(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match=r"one of 2 processes.*init\(\) first"):
        dist.DistributedDataParallel(mg.nn.Linear(1, 1))
    with pytest.raises(RuntimeError, match="pip install mpi4py mpich"):
        dist.init()
    lonely = types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", ()))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", lonely)
    monkeypatch.setitem(sys.modules, "threadpoolctl", types.ModuleType("threadpoolctl"))
    with pytest.raises(RuntimeError, match=r"started 2 processes, but MPI sees only this one.*MPICH"):
        dist.init()
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    with pytest.raises(RuntimeError, match="torchrun"):
        dist.init()


def test_missing_nccl_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", None)  # so that it is taken out again
    nccl.install(sys.modules, available=False)
    with emulator.emulating(), pytest.warns(UserWarning, match="NCCL is missing"):
        assert _nccl.connect(_group.Group(), mg.ones(1, device="cuda").device, "here") is None


def test_the_wrappers_arguments(cuda):
    model = mg.nn.Linear(2, 1).to(cuda)
    assert list(dist.DistributedDataParallel(model, [0]).state_dict()) == ["module.weight", "module.bias"]
    with pytest.raises(ValueError, match="device_ids must name"):
        dist.DistributedDataParallel(model, ["cpu"])
    with pytest.raises(ValueError, match="bucket_cap_mb"):
        dist.DistributedDataParallel(model, bucket_cap_mb=-1)
    with pytest.raises(TypeError, match=r"expected an nn\.Module"):
        dist.DistributedDataParallel(model.parameters())
