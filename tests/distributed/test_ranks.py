"""Real jobs under mpiexec. Starting one is slow, so each runs many scenarios."""

import re

import pytest

import minigrad as mg
from tests.data.files import write_mnist
from tests.distributed import chance, collectives, training
from tests.distributed.launch import mpiexec
from tests.helpers import ROOT

NAMES = [scenario.__name__ for scenario in collectives.SCENARIOS + training.SCENARIOS + chance.SCENARIOS]


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "gpu_route"), [(2, "nccl"), (3, "staged")])
def test_scenarios(ranks, gpu_route):
    done = mpiexec(ranks, "-m", "tests.distributed.ranks")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [f"{route} {name}" for route in ("cpu", gpu_route) for name in NAMES]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raises", "stopping all 2 ranks, because rank 1 raised ZeroDivisionError"),
        ("exits", r"rank 1 has exited, so rank 0 cannot finish backward\(\)"),
        ("is killed", "signal 9"),
        ("hangs", r"rank 0 waited 0.5 s for the others in backward\(\)"),
    ],
)
def test_the_job_ends_when_a_rank_fails(failure, message, tmp_path):
    done = mpiexec(2, "-m", "tests.distributed.failing", failure, tmp_path / "last")
    assert done.returncode != 0
    assert re.search(message, done.stdout + done.stderr), done.stderr
    checkpoint = mg.load(tmp_path / "last")
    assert checkpoint["step"] == 2
    mg.nn.Linear(3, 1).load_state_dict(checkpoint["model"])


@pytest.mark.slow
def test_the_job_ends_when_a_rank_never_joins():
    code = "import os, minigrad as mg; os.environ['PMI_RANK'] == '1' or mg.distributed.init(timeout=0.5)"
    done = mpiexec(2, "-c", code)
    assert done.returncode != 0
    assert "Timeout" in done.stderr and "_wait_for_all_ranks_to_start" in done.stderr


@pytest.mark.slow
def test_the_example_gives_the_same_result_on_two_ranks(tmp_path):
    write_mnist(tmp_path)
    arguments = ("examples/train_cnn.py", "--data", tmp_path, "--epochs", 3, "--batch-size", 8)
    one, two = (mpiexec(ranks, *arguments, env={"MINIGRAD_KERNELS": "0"}) for ranks in (1, 2))
    assert one.stdout == two.stdout == "test accuracy: 1.0000\n", two.stderr
    assert two.stderr.count(" 0/15 ") == 1  # one progress bar
    assert re.findall(r"loss=[\d.]+", one.stderr)[-1] == re.findall(r"loss=[\d.]+", two.stderr)[-1]


@pytest.mark.slow
def test_the_manual_runs_on_two_ranks(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL)
    done = mpiexec(2, "-c", "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *blocks]))
    assert done.returncode == 0, done.stderr
