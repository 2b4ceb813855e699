"""mg.draw shows the tape's real structure, and knowing the modules keeps nothing alive."""

import gc
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest

import minigrad as mg
from examples.resnet import ResNet18
from minigrad import nn
from minigrad._base import dispatch
from minigrad._core.tape import module_call
from tests.helpers import leaf


def texts(drawing):
    root = ElementTree.fromstring(drawing.svg())
    assert {e.tag.partition("}")[2] for e in root.iter()} <= {
        "svg",
        "rect",
        "text",
        "tspan",
        "path",
        "g",
        "title",
    }
    return [e.text for e in root.iter() if e.text and not e.tag.endswith("title")]


def test_an_expression(device):
    w, b = leaf([1, 2], device), leaf(3, device)
    hidden = np.tanh(w * 2 + b)
    rows = mg.draw((hidden * w).sum(), names={"w": w, "h": hidden})._rows
    assert [(row.name, row.sources, row.leaves) for row in rows] == [
        ("w", [], []),
        ("multiply", [0], []),
        ("add", [1], ["leaf"]),
        ("tanh", [2], []),
        ("multiply", [0, 3], []),
        ("sum", [4], []),
    ]
    assert rows[3].result == "h: float64[2]"


def test_a_resnet_before_and_after_backward():
    model = ResNet18(10)
    with dispatch.settings(kernels=False):
        loss = model(mg.ones((2, 3, 8, 8), mg.float32)).sum()
        drawing = mg.draw(loss)
        loss.backward()
    rows = drawing._rows
    assert len(rows) < 80 and repr(mg.draw(loss)) == repr(drawing)
    assert sum(len(row.leaves) for row in rows) == len(list(model.parameters()))
    assert [len(row.sources) for row in rows if row.name == "add"] == [2] * 8
    shortcut = next(row for row in rows if len(row.groups) == 4)
    titles = ["ResNet18", "layer2 · Sequential", "0 · BasicBlock", "downsample · Sequential"]
    assert [title for _, title in shortcut.groups] == titles and shortcut.leaves == ["weight [128, 64, 1, 1]"]
    assert [row.name for row in mg.draw(loss, depth=np.int64(0))._rows] == ["ResNet18", "sum"]
    folded = texts(mg.draw(loss, max_rows=14))
    assert "layer3" in folded and not any("more ops" in text for text in folded)


def test_a_long_chain_is_abridged():
    y = leaf(1.0)
    for _ in range(20_000):
        y = -y
    drawing = mg.draw(y)
    assert [row.sources for row in drawing._rows] == [[], *([i] for i in range(99))]
    assert "19,901 more ops" in texts(drawing)


def test_several_results_a_leaf_and_a_model_that_is_gone():
    x = leaf(np.eye(2))
    assert [row.name for row in mg.draw(np.linalg.eigh(x * 2))._rows].count("eigh") == 1
    assert texts(mg.draw(x)) == ["leaf", "float64[2, 2]"]
    y = nn.Sequential(nn.Linear(2, 2), nn.Tanh())(mg.ones(2, mg.float32))
    assert {"Sequential", "Linear", "Tanh"} <= set(texts(mg.draw(y)))


def test_a_compiled_module_keeps_its_box_and_its_parameters_names():
    model, x = mg.compile(nn.Sequential(nn.Linear(2, 2))), mg.ones((1, 2), mg.float32)
    model(x)
    assert {"Sequential", "0.weight [2, 2]"} <= set(texts(mg.draw(model(x))))


def test_the_tape_keeps_no_module_alive_and_a_failed_call_is_over():
    class Keeper(nn.Module):
        def forward(self, x):
            self.last = x * 2
            return self.last

    gc.disable()
    try:
        model = Keeper()
        y, alive = model(leaf(1.0)), weakref.ref(model)
        with pytest.raises(TypeError):
            model(None)
        del model
        assert alive() is None and module_call.get() is None and y.requires_grad
    finally:
        gc.enable()


def test_names_stay_text(tmp_path):
    name = '</text><a href="x">&\0'
    model = nn.Sequential()
    model.add_module(name, type(name[:-1], (nn.Linear,), {})(2, 2))
    x = leaf([1, 2], dtype=np.float32)
    drawing = mg.draw(model(x), names={"]]><b>" * 40: x})
    assert any(text.startswith("</text><a") for text in texts(drawing)) and "<a " not in drawing._repr_html_()
    drawing.save(tmp_path / "tape.svg")
    assert (tmp_path / "tape.svg").read_text("utf-8") == drawing.svg()
    with pytest.raises(ValueError, match=r"\.svg"):
        drawing.save(tmp_path / "tape.png")


@pytest.mark.parametrize(
    ("result", "options", "message"),
    [
        (mg.ones(2), {}, "nothing was recorded"),
        (nn.ReLU(), {}, r"model\(x\)"),
        (leaf(1), {"max_rows": 0}, "max_rows"),
        (leaf(1), {"depth": 1.5}, "depth"),
        (leaf(1), {"names": {"a": 1}}, "names"),
    ],
)
def test_bad_arguments(result, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.draw(result, **options)
