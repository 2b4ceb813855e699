"""Joining the job that a launcher started, sharing its machine, and ending it when one rank fails."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import faulthandler
import os
import sys
import time
from typing import Any

from minigrad import cuda
from minigrad._base.devices import DeviceLike, as_device
from minigrad._base.interrupts import import_module
from minigrad._kernels.cpu.runtime import quota
from minigrad._kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from minigrad.distributed._group import Group
from minigrad.distributed._mpi import MpiGroup
from minigrad.random._streams import set_rank

# Where launchers say how many processes they started: MPICH and Intel MPI, Open MPI, MVAPICH, and srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_ALONE = Group()
_joined: Group | None = None


def _launched() -> int:
    """How many processes the launcher says there are."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdecimal()), 1)


def group() -> Group:
    if _joined is None and _launched() > 1:
        raise RuntimeError(
            f"distributed: this is one of {_launched()} processes, but has not joined the others. "
            "Call mg.distributed.init() first."
        )
    return _joined or _ALONE


def init(device: DeviceLike = None, *, timeout: float | datetime.timedelta = 1800) -> None:
    """Join the processes that `mpiexec` started. Without it, this process is rank 0 of 1 and needs no MPI.

    The ranks on a machine divide its cores, and with `device="cuda"` its GPUs: "cuda" then means this rank's.
    An uncaught exception on any rank ends them all, and so does waiting `timeout` seconds for one.
    Calling it again sets only the device and the timeout.
    """
    global _joined
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"distributed.init: timeout must be a positive number of seconds, got {timeout!r}")
    named = as_device(device)
    _joined = _joined or _join(seconds)
    if isinstance(_joined, MpiGroup):
        _joined.timeout = seconds
    if named.index is not None:
        choose = isinstance(device, str) and device == "cuda" and _joined.size > 1
        cuda.set_device(_joined.local_rank % cuda.device_count() if choose else named)


def is_initialized() -> bool:
    """Whether `init` has been called."""
    return _joined is not None


def rank() -> int:
    """This process's number, from 0."""
    return group().rank


def world_size() -> int:
    """How many processes there are."""
    return group().size


def local_rank() -> int:
    """This process's number among those on its machine."""
    return group().local_rank


def _join(timeout: float) -> Group:
    expected = _launched()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise RuntimeError(
            "distributed.init: torchrun cannot start MPI processes; use mpiexec -n N python ..."
        )
    if expected == 1 and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules:
        return _ALONE
    try:
        import_module("threadpoolctl")
        mpi = _wait_for_all_ranks_to_start(timeout)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI library
        raise RuntimeError(
            f"distributed.init: running under mpiexec needs minigrad's mpi extra ({error}). "
            "Install it with: pip install mpi4py mpich threadpoolctl"
        ) from error
    if mpi.COMM_WORLD.size == 1:
        if expected == 1:
            return _ALONE
        raise RuntimeError(
            f"distributed.init: the launcher started {expected} processes, but MPI sees only this one. Use "
            f"the mpiexec of the library that mpi4py loaded, {mpi.get_vendor()[0]}."
        )
    joined = MpiGroup(mpi, timeout)
    _install_exit_hooks(joined)
    _share_cores(joined)
    set_rank(joined.rank)
    return joined


def _wait_for_all_ranks_to_start(timeout: float) -> Any:
    """Importing MPI waits in C, even for a rank that is dead. Only a watchdog in C can end that."""
    faulthandler.dump_traceback_later(min(timeout, 1e6), file=2, exit=True)
    try:
        return import_module("mpi4py.MPI")
    finally:
        faulthandler.cancel_dump_traceback_later()


def _share_cores(joined: MpiGroup) -> None:
    """Limit our threads and BLAS's to this rank's share of its cores, unless OMP_NUM_THREADS has."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    sharing = sum(not cores.isdisjoint(theirs) for theirs in joined.machine.allgather(cores))
    if os.environ.get("OMP_NUM_THREADS"):
        return
    allowed = quota.cpus() or os.cpu_count() or 1  # a machine's ranks share one container
    share = max(min(len(cores) // sharing, allowed // joined.machine.Get_size()), 1)
    set_num_threads(min(get_num_threads(), share))
    os.environ["OMP_NUM_THREADS"] = str(share)  # for libraries that load later, as SciPy's BLAS does
    for library in import_module("threadpoolctl").ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads, share))


def _install_exit_hooks(joined: MpiGroup) -> None:
    """Left alone, a rank that fails waits in MPI_Finalize for ranks that are waiting for it."""
    report, process = sys.excepthook, os.getpid()

    def in_job() -> bool:
        return os.getpid() == process and not joined.mpi.Is_finalized()  # a forked child is no rank

    def abort(reason: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"minigrad: stopping all {joined.size} ranks, because {reason}\n")
            sys.stderr.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        joined.mpi.COMM_WORLD.Abort(1)

    def on_exception(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        try:
            report(kind, error, traceback)
        finally:
            if in_job():
                abort(f"rank {joined.rank} raised {kind.__name__}: {error}")

    def on_exit() -> None:
        if in_job():
            if joined.abandoned:
                abort(str(joined.ended))
            joined.leave()

    sys.excepthook = on_exception
    atexit.register(on_exit)
