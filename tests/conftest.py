import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg
from tests import emulator

# Before collection, because some test modules import cupy.
CUDA = emulator.install()

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=600, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all-dtypes", action="store_true", help="widen the sweeps that run on the real CuPy")


def pytest_sessionstart():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    if site := os.environ.get("MINIGRAD_INSTALLED_IN"):
        assert mg.__file__.startswith(site), f"meant to test the package in {site}, not {mg.__file__}"


def pytest_report_header():
    return CUDA


def pytest_terminal_summary(terminalreporter):
    if terminalreporter.verbosity < 0:  # -q hides the header
        terminalreporter.write_line(pytest_report_header())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "cuda" in item.fixturenames:
            item.add_marker(pytest.mark.cuda)
        if "emulated" in item.fixturenames:
            item.add_marker(pytest.mark.hardware_free)
        if "driver" in item.fixturenames:
            item.add_marker(pytest.mark.cupy)
    elsewhere = {item for item in items if not _can_run(item)}
    config.hook.pytest_deselected(items=list(elsewhere))
    items[:] = [item for item in items if item not in elsewhere]


def _can_run(item):
    if item.get_closest_marker("cupy13") and not sys.modules["cupy"].__version__.startswith("13."):
        return False
    if "driver" in item.fixturenames:
        return emulator.on_driver()
    return not (item.get_closest_marker("cupy") and emulator.is_standin())


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := emulator.missing_tool()):
        pytest.skip(reason)


def pytest_sessionfinish(session):
    """CI has every tool, so there a skip means that a check has silently stopped running."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("MINIGRAD_NO_SKIPS") == "1" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nMINIGRAD_NO_SKIPS=1, and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def cuda():
    return "cuda"


@pytest.fixture
def emulated(cuda):
    """The stand-in for `cupy` even where there is a real GPU: its counters, two devices, and cuDNN off."""
    with emulator.emulating() as cupy:
        yield cupy


@pytest.fixture
def driver(cuda):
    """The pretend driver. A test that takes it runs only under `python -m tests.emulator`."""
    return emulator.driver


@pytest.fixture
def saved_in_place(monkeypatch):
    """Tiny operands are saved as large ones are, and not as copies, so that they reach copy on write."""
    monkeypatch.setattr(mg._ops._ufunc, "_TINY", -1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch as an oracle: pip install torch==2.13.0")


@pytest.fixture(autouse=True)
def seeded():
    mg.manual_seed(0)
