import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import minigrad as mg
from minigrad._base.atomic_files import replacing
from tests.helpers import ROOT
from tests.serialization.resumable import train


def test_a_killed_run_resumes_to_identical_weights(tmp_path):
    path = tmp_path / "run.safetensors"
    for moment, epoch, drafts in [("training", 1, 0), ("writing", 2, 1), ("renaming", 3, 1)]:
        command = [sys.executable, "-m", "tests.serialization.resumable", path, moment, str(epoch)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert mg.load(path)["epochs"] == epoch
        assert len(os.listdir(tmp_path)) == 1 + drafts
    train(path)
    assert os.listdir(tmp_path) == [path.name]
    train(tmp_path / "unbroken")
    assert path.read_bytes() == (tmp_path / "unbroken").read_bytes()


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_only_the_old_file(tmp_path, monkeypatch, error):
    def fail(handle):
        raise error

    mg.save("old", tmp_path / "state")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        mg.save("new", tmp_path / "state")
    assert (mg.load(tmp_path / "state"), os.listdir(tmp_path)) == ("old", ["state"])


def test_the_file_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    events, path = [], tmp_path / "state"
    monkeypatch.setattr(
        os, "fsync", lambda fd: events.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists()))
    )
    mg.save(1, path)
    assert events == [(False, False), (True, True)]


def test_writers_leave_each_others_drafts_alone(tmp_path):
    with replacing(tmp_path / "slow") as file, ThreadPoolExecutor(4) as pool:
        file.write(b"kept")
        list(pool.map(lambda n: mg.save(mg.full(999, n), tmp_path / "shared"), range(20)))
    assert (tmp_path / "slow").read_bytes() == b"kept"
    assert len(set(mg.load(tmp_path / "shared").tolist())) == 1
    assert sorted(os.listdir(tmp_path)) == ["shared", "slow"]


def test_links_and_permissions(tmp_path, monkeypatch):
    link, target = tmp_path / "latest", tmp_path / ("x" * 255)
    link.symlink_to(target.name)
    mg.save(1, link)
    (tmp_path / "plain").touch()
    assert target.stat().st_mode == (tmp_path / "plain").stat().st_mode
    target.chmod(0o640)
    mg.save(2, link)
    assert (link.is_symlink(), mg.load(target), stat.S_IMODE(target.stat().st_mode)) == (True, 2, 0o640)
    monkeypatch.setattr(os, "access", lambda *_: False)  # the superuser may write to anything
    with pytest.raises(PermissionError, match="read-only"):
        mg.save(3, link)


def test_paths_that_are_not_plain_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing'"):
        mg.save(1, tmp_path / "missing" / "state")
    with pytest.raises(IsADirectoryError):
        mg.save(1, tmp_path)
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        mg.save(1, pipe)
    assert pipe.is_fifo()
    assert b"minigrad.version" in received.result()
