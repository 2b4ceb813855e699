"""benchmarks/gpu.py: its stages on the emulator, its time limits and its arithmetic."""

import importlib
import json
import sys

import pytest

import minigrad as mg
from tests.helpers import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu")


@pytest.fixture
def stage(gpu, emulated, tmp_path, monkeypatch):
    for switch in ("allow_tf32", "benchmark"):  # so that they are put back
        monkeypatch.setattr(mg.backends.cudnn, switch, False)
    return importlib.import_module("gpu_stages").Stage(tmp_path / "records", emulated=True)


def records(stage):
    found = list(map(json.loads, stage.records.read_text().splitlines()))
    assert [record for record in found if "error" in record] == []
    return {record["case"]: record for record in found}


@pytest.mark.slow
def test_an_emulated_run_says_so_and_holds_no_timing(gpu, emulated, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert gpu.main(["--emulated", "--stages", "tests"]) == 0
    report = json.loads((tmp_path / "gpu-emulated.json").read_text())
    assert not report["measured"] and "kernels" not in report and "EMULATED" in capsys.readouterr().out
    assert report["tests"]["passed"] > 0 == report["tests"]["not run"]


@pytest.mark.slow
def test_our_stages(stage):
    stage.doctor()
    stage.kernels("minigrad")
    stage.models("minigrad")
    stage.compiled("minigrad")
    found = records(stage)
    assert not any("seconds" in record for record in found.values())
    assert found["gelu, float32, backward"]["kernels"] == ["gelu_backward: cuda.activations"]
    assert found["gelu, float32, backward"]["bytes"] == 3 * 16 * 4
    assert found["sum of all, float32"]["bytes"] == 16 * 4
    assert found["mlp, batch x1, float32"]["mode"] == "no graphs" and "resnet, batch x1, bfloat16" in found


@pytest.mark.slow
def test_pytorchs_stages(stage, torch, monkeypatch):
    for switch in ("allow_tf32", "benchmark"):
        monkeypatch.setattr(torch.backends.cudnn, switch, getattr(torch.backends.cudnn, switch))
    stage.kernels("torch")
    stage.models("torch")
    stage.compiled("torch")
    assert records(stage).keys() >= {"copy", "gelu, float32, backward", "resnet, batch x1, bfloat16"}
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.slow
def test_a_real_run_reads_the_clock_and_survives_a_bad_case(stage):
    f, stage.emulated = stage.framework("minigrad"), False
    stage.time(f, {"case": "nothing"}, lambda: None, 0)
    assert records(stage)["nothing"]["seconds"] > 0
    stage.attempt("bad", lambda: 1 / 0)
    assert "ZeroDivisionError" in stage.records.read_text()


@pytest.mark.slow
def test_a_stage_that_hangs_or_crashes_keeps_its_records(gpu, tmp_path, monkeypatch):
    worker = """import sys, time
with open(sys.argv[-1], "a") as file:
    file.write('{"case": "first"}\\n{"case": "cut o')
{"doctor": lambda: 1 / 0, "kernels:torch": int, "models:torch": lambda: time.sleep(600)}[sys.argv[1]]()"""
    monkeypatch.setattr(gpu, "WORKER", [sys.executable, "-S", "-c", worker])
    path = tmp_path / "out.json"
    assert gpu.main(["--output", str(path), "--stages", "doctor", "kernels:torch"]) == 1
    stages = json.loads(path.read_text())["stages"]
    assert [(s["status"], s["records"]) for s in stages.values()] == [
        (status, [{"case": "first"}]) for status in ("failed", "done")
    ]
    assert "ZeroDivisionError" in stages["doctor"]["output"]
    assert gpu.main(["--output", str(path), "--stages", "models:torch", "--seconds", "0.2"]) == 1
    assert json.loads(path.read_text())["problems"] == ["models:torch: out of time"]


@pytest.mark.slow
def test_without_a_gpu_it_stops(gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.main(["--output", str(tmp_path / "out.json")]) == 2
    assert "no GPU" in capsys.readouterr().err
    assert not json.loads((tmp_path / "out.json").read_text())["measured"]


@pytest.mark.slow
def test_targets(gpu):
    def timed(*rows):
        return {"records": [dict(zip(("case", "seconds", "bytes"), row, strict=False)) for row in rows]}

    stages = {
        "kernels:minigrad": timed(("copy", 1, 100), ("fast", 1, 90), ("slow", 2, 100), ("product", 1)),
        "models:minigrad": timed(("resnet a", 2), ("resnet b", 2), ("resnet c", 2)),
        "models:torch": timed(("resnet a", 3), ("resnet a", 1), ("resnet b", 4)),
    }
    kernels, models = gpu.compare(stages, "kernels"), gpu.compare(stages, "models")
    assert [row.get("met") for row in kernels] == [None, True, False, None]
    assert [(row.get("speed_ratio"), row["met"]) for row in models] == [(0.5, False), (2, True), (None, None)]
    text = gpu.summary({"tests": {}, "kernels": kernels, "models": models, "problems": []})
    assert (text.count("target met"), text.count("target MISSED")) == (2, 2)
    for side, seconds in ("minigrad", 0.5), ("torch", 0.25):
        stages[f"compiled:{side}"] = {
            "records": [{"case": "resnet b", "seconds": seconds, "mode": "default"}]
        }
    text = gpu.summary({"tests": {}, "compiled": gpu.compare(stages, "compiled"), "problems": []})
    assert text.endswith("0.50x torch.compile   8.00x PyTorch eager")
    assert sum(gpu.SHARES.values()) == gpu.SECONDS < 480
