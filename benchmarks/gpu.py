"""Everything that needs a real GPU, in one run of under 8 minutes, into one JSON file.

The stages are the doctor, the cuda tests, each kernel against copy bandwidth and PyTorch, and training steps
against PyTorch, eager and compiled. Each runs in processes of its own, which are stopped when its time is up.
What a stage has found by then is kept, and the next one starts.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKER = [sys.executable, str(ROOT / "benchmarks/gpu_stages.py")]
# Each stage's share of the time. What one leaves over is shared among those after it.
SHARES = {
    "doctor": 50,
    "tests": 90,
    "kernels:minigrad": 70,
    "kernels:torch": 30,
    "models:minigrad": 60,
    "models:torch": 35,
    "compiled:minigrad": 35,
    "compiled:torch": 90,
}
KINDS = ("kernels", "models", "compiled")  # of timings
SECONDS = 460
SHARE_OF_COPY, RESNET_SPEED = 0.8, 1.0  # the targets
NO_GPU = 3  # a worker's exit status
Record = dict[str, Any]


def run_stage(commands: list[list[str]], seconds: float, save: Any) -> None:
    """Run `commands` side by side. Each appends lines of JSON to the file that it is given as `--records`."""
    start = time.monotonic()
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # With any of these set, the two sides would not be doing the same work.
    unset = ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE", "MINIGRAD_CHECK", "MINIGRAD_KERNELS")
    env = {name: value for name, value in os.environ.items() if name not in unset} | {"PYTHONPATH": path}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/output", "ab") as output:
        files = [Path(folder, f"{number}.jsonl") for number in range(len(commands))]
        workers = [
            subprocess.Popen([*command, "--records", file], cwd=ROOT, env=env, stdout=output, stderr=output)
            for command, file in zip(commands, files, strict=True)
        ]

        def report(status: str) -> None:
            # A line without its end is still being written, or was cut off.
            lines = [line for file in files if file.exists() for line in file.read_text().split("\n")[:-1]]
            stage = {"status": status, "seconds": round(time.monotonic() - start, 1)}
            tail = "" if status == "done" else Path(output.name).read_text(errors="replace")[-4000:]
            save(stage | {"output": tail, "records": list(map(json.loads, lines))})

        try:
            saved = start
            while (
                None in (codes := [worker.poll() for worker in workers])
                and time.monotonic() < start + seconds
            ):
                time.sleep(0.05)
                if time.monotonic() > saved + 3:
                    saved = time.monotonic()
                    report("running")
        finally:
            for worker in workers:
                worker.kill()
        report(
            "no GPU"
            if NO_GPU in codes
            else "out of time"
            if None in codes
            else "failed"
            if any(codes)
            else "done"
        )
        for worker in workers:
            worker.wait()


def compare(stages: dict[str, Record], kind: str) -> list[Record]:
    """Our timings, each beside PyTorch's fastest of the same case, and beside its target if it has one."""
    ours, theirs = (
        [record for record in stages.get(f"{kind}:{side}", {}).get("records", []) if "seconds" in record]
        for side in ("minigrad", "torch")
    )
    eager_steps = [r for r in stages.get("models:torch", {}).get("records", []) if "seconds" in r]
    copy = max((r["bytes"] / r["seconds"] for r in ours if r["case"] == "copy"), default=None)
    rows = []
    for record in ours:
        row = {"case": record["case"], "seconds": record["seconds"]}
        if peers := [peer["seconds"] for peer in theirs if peer["case"] == record["case"]]:
            row |= {"torch_seconds": min(peers), "speed_ratio": min(peers) / record["seconds"]}
        if "mode" in record:
            row["case"] += f", compiled ({record['mode']})"
            if eager := [peer["seconds"] for peer in eager_steps if peer["case"] == record["case"]]:
                row["eager_speed_ratio"] = min(eager) / record["seconds"]
        if record.get("bytes") and copy:
            row["share_of_copy"] = share = record["bytes"] / record["seconds"] / copy
            if record["case"] != "copy":
                row |= {"target": f"{SHARE_OF_COPY:.0%} of copy bandwidth", "met": share >= SHARE_OF_COPY}
        if kind == "models" and record["case"].startswith("resnet"):
            met = row["speed_ratio"] >= RESNET_SPEED if peers else None
            row |= {"target": "PyTorch eager's speed", "met": met}
        rows.append(row)
    return rows


def problems(stages: dict[str, Record]) -> list[str]:
    found = [f"{name}: {stage['status']}" for name, stage in stages.items() if stage["status"] != "done"]
    for name, stage in stages.items():
        found += [f"{name}: {record['case']} failed" for record in stage["records"] if "error" in record]
    return found


def write(path: Path, stages: dict[str, Record], emulated: bool) -> Record:
    """Replace the file in one step, so that it is whole whenever the run ends."""
    timed = any("seconds" in record for stage in stages.values() for record in stage["records"])
    report: Record = {"measured": timed}
    if emulated:
        report["note"] = "EMULATED on a CPU, to check that the script runs. It holds no timing of any GPU."
    else:
        report |= {kind: compare(stages, kind) for kind in KINDS}
    tests = stages.get("tests", {}).get("records", [])
    outcomes = Counter({"not run": sum(record.get("selected", 0) for record in tests)})
    outcomes.update(record["outcome"] for record in tests if "outcome" in record)
    outcomes["not run"] -= sum("outcome" in record for record in tests)
    brief = {
        name: stage | {"records": [r for r in stage["records"] if r.get("outcome") != "passed"]}
        for name, stage in stages.items()
    }
    report |= {"tests": dict(outcomes), "problems": problems(stages), "stages": brief}
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(report, indent=1))
    draft.replace(path)
    return report


def summary(report: Record) -> str:
    lines = [report.get("note", ""), f"tests: {report['tests']}"]
    for row in [row for kind in KINDS for row in report.get(kind, [])]:
        cells = [f"{row['case']:56}{row['seconds'] * 1e3:9.3f} ms"]
        peer = "torch.compile" if "compiled" in row["case"] else "PyTorch"
        cells += [f"{row['speed_ratio']:5.2f}x {peer}"] if "speed_ratio" in row else []
        cells += [f"{row['eager_speed_ratio']:5.2f}x PyTorch eager"] if "eager_speed_ratio" in row else []
        cells += [f"{row['share_of_copy']:4.0%} of copy"] if "share_of_copy" in row else []
        cells += ["target met" if row["met"] else "target MISSED"] if row.get("met") is not None else []
        lines.append("  ".join(cells))
    return "\n".join(lines + report["problems"]).strip()


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="default: gpu-results.json, or gpu-emulated.json")
    parser.add_argument("--stages", nargs="+", choices=list(SHARES), default=list(SHARES))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all the stages together")
    parser.add_argument(
        "--emulated", action="store_true", help="a tiny run without a GPU, which times nothing"
    )
    args = parser.parse_args(argv)
    path = args.output or Path("gpu-emulated.json" if args.emulated else "gpu-results.json")
    if not args.seconds > 0 or not path.parent.is_dir() or path.is_dir():
        parser.error("--seconds must be positive, and --output a file in a folder that exists")
    names, deadline = [name for name in SHARES if name in args.stages], time.monotonic() + args.seconds
    stages: dict[str, Record] = {}
    for position, name in enumerate(names):

        def save(stage: Record, name: str = name) -> None:
            stages[name] = stage
            write(path, stages, args.emulated)

        # Most of the tests' time goes on compiling, which cores can share.
        shards = min(os.cpu_count() or 1, 8) if name == "tests" and not args.emulated else 1
        command = [*WORKER, name, *["--emulated"] * args.emulated, "--shard"]
        seconds = (
            (deadline - time.monotonic()) * SHARES[name] / sum(map(SHARES.__getitem__, names[position:]))
        )
        run_stage([[*command, str(shard), str(shards)] for shard in range(shards)], seconds, save)
        print(f"{name}: {stages[name]['status']} after {stages[name]['seconds']} s", flush=True)
        if stages[name]["status"] == "no GPU":
            print(stages[name]["output"].strip(), file=sys.stderr)
            return 2
    report = write(path, stages, args.emulated)
    print(summary(report), f"Written to {path}", sep="\n")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
