"""Forked children. Each test is a new process, since forking one with threads is the subject."""

import ast
import os
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")]

START = """
import os, signal, sys, threading, minigrad as mg

def forked(work=lambda: mg.random.random().item()):
    read, write = os.pipe()
    if not (pid := os.fork()):
        signal.alarm(20)
        os.write(write, repr(work()).encode())
        os._exit(0)
    os.close(write)
    assert os.waitpid(pid, 0)[1] == 0, "the child hung"
    return eval(os.read(read, 1000))
"""


def printed(code):
    command = [sys.executable, "-W", "ignore", "-c", START + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return ast.literal_eval(done.stdout)


def test_children_differ_and_repeat_only_with_a_seed():
    code = """
        import numpy as np
        def family():
            return [forked(), forked(), forked(forked), forked(forked), mg.random.random().item(), forked()]
        def seeded():
            mg.manual_seed(0)
            return family()
        unseeded = family() + family()
        assert seeded() == seeded() and seeded()[4] == np.random.default_rng(0).random()
        assert forked(seeded) == seeded()
        mg.random.random()
        state = mg.random.get_state()
        first = family()
        mg.random.set_state(state)
        assert family() == first
        class Forking:
            def __getitem__(self, index):
                return forked()
        inner = [x.item() for x in mg.data.DataLoader(Forking(), sampler=range(3))]
        own = mg.random.default_rng(5)
        assert forked(lambda: own.random().item()) == np.random.default_rng(5).random()
        print((unseeded, seeded() + inner))
    """
    (unseeded, seeded), (other, again) = printed(code), printed(code)
    assert seeded == again
    found = unseeded + other + seeded
    assert len(set(found)) == len(found)


def test_a_fork_while_other_threads_draw():
    assert printed("""
        import numpy as np
        own, wrapped = mg.random.default_rng(0), mg.random.default_rng(theirs := np.random.default_rng(1))
        child = own.spawn(1)[0]
        def draw(source):
            while True:
                source.standard_normal(200_000)
        for source in (mg.random, own, theirs, child):
            threading.Thread(target=draw, args=(source,), daemon=True).start()
        def work():
            mg.manual_seed(1)
            return [source.random(2).size for source in (mg.random, own, wrapped, child)]
        print([forked(work) for _ in range(10)], flush=True)
        os._exit(0)
    """) == [[2] * 4] * 10  # fmt: skip


def test_a_fork_during_the_first_draw_of_all():
    assert printed("""
        import time
        importing = threading.Event()
        class Slow:
            def find_spec(self, name, *_):
                if name == "numpy.random._pickle":
                    importing.set()
                    time.sleep(0.3)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=mg.random.random).start()
        assert importing.wait(20)
        print(0 <= forked() < 1)
    """)
