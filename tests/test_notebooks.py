"""The notebooks in examples/ run from top to bottom, and say what is true."""

import importlib.util
import json
import re

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import ROOT, assert_close, run_python

# In a process of its own, since Jupyter's warnings and event loop are not ours to answer for.
EXECUTE = """
import nbclient, nbformat
notebook = nbformat.read({path!r}, 4)
nbformat.validate(notebook)
print(nbformat.writes(nbclient.NotebookClient(notebook, timeout=600).execute()))
"""
# What each must show, and what else it needs.
NOTEBOOKS = {
    "crash_course": (["Finished after 240 steps", "gradient of sqrt gave inf"], ["mlxtend"]),
    "custom_op": ([r"input 1 \(a\)", "There is no GPU here|The kernel passed on", "learned 1.400"], []),
    "every_derivative": (
        [
            r"off by [012]\.\d standard errors",
            "matches the formula: True",
            r"[23]\d of the 40 largest",
            "finite differences",
            "The fixed rule passed",
        ],
        ["mlxtend", "hypothesis"],
    ),
    "profile_and_compile": (
        ["Sequential.0.activation", "one kernel on", "built_in", "a branch needs a value", "pure: "],
        [],
    ),
}


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def stored(name):
    return code_cells(json.loads((ROOT / f"examples/{name}.ipynb").read_text("utf-8")))


def test_all_are_listed_and_stored_without_outputs():
    assert {path.stem for path in (ROOT / "examples").glob("*.ipynb")} == set(NOTEBOOKS)
    assert not any(cell["outputs"] or cell["execution_count"] for name in NOTEBOOKS for cell in stored(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs(name, tmp_path):
    patterns, packages = NOTEBOOKS[name]
    for package in ("nbclient", "ipykernel", "matplotlib", *packages):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package} to run the notebook")
    text = run_python(EXECUTE.format(path=str(ROOT / f"examples/{name}.ipynb")), cwd=tmp_path)
    outputs = [output for cell in code_cells(json.loads(text)) for output in cell["outputs"]]
    shown = "\n".join("".join(o.get("text") or o["data"]["text/plain"]) for o in outputs)
    assert [pattern for pattern in patterns if not re.search(pattern, shown)] == []
    assert "Warning" not in shown
    if name == "crash_course":
        assert float(re.findall(r"val_accuracy=([\d.]+)", shown)[-1]) > 0.93


def test_the_notebooks_kernel(cuda, capsys):
    """The cells from the op to its test on the device, which here is a GPU or the emulator."""
    sources, scope = ["".join(cell["source"]) for cell in stored("custom_op")], {}
    exec(sources[0].partition("\nx = ")[0].replace("import matplotlib.pyplot as plt", ""), scope)
    exec(next(s for s in sources if s.startswith("inputs = ")).partition("try:")[0], scope)
    for start in ("class Snake(", "SOURCE", "device = "):
        exec([source for source in sources if source.startswith(start)][-1], scope)
    assert "The kernel passed" in capsys.readouterr().out
    values = np.linspace(-3, 3, 600, dtype=np.float32).reshape(20, 30)
    x, a = mg.tensor(values, device=cuda), mg.tensor(1.5, mg.float32, device=cuda)
    assert_close(scope["FusedSnake"].apply(x.T, a), values.T + np.sin(1.5 * values.T) ** 2 / 1.5, atol=1e-6)
    assert scope["kernel"].cache_info().currsize == 2  # both dtypes reached it
