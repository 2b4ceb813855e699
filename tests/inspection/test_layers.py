"""mg.summary counts correctly and leaves no trace."""

import numpy as np
import pytest

import minigrad as mg
from examples.resnet import ResNet18
from minigrad import nn


def column(table, name):
    return [row[table.header.index(name)].strip() for row in table.rows]


def test_figures_worked_by_hand(device):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
    model[2].bias.requires_grad = False
    table = mg.summary(model, mg.ones((3, 4), mg.float32, device=device))
    assert column(table, "layer") == ["Sequential", "0", "1", "2"]
    assert column(table, "output") == ["float32[3, 2]", "float32[3, 8]", "float32[3, 8]", "float32[3, 2]"]
    assert column(table, "parameters") == ["58", "40", "", "18"]
    assert column(table, "saved") == ["240 B", "48 B", "96 B", "96 B"]  # each layer's input
    assert (table.parameters, table.trainable, table.weight_bytes, table.saved_bytes) == (58, 56, 232, 240)


def test_resnet_on_one_image():
    model = ResNet18()
    with mg._base.dispatch.settings(kernels=False):
        table = mg.summary(model, np.zeros((1, 3, 32, 32), np.float32), depth=1)
    assert table.parameters == 11_689_512  # torchvision's figure
    assert column(table, "layer")[1:] == ["conv1", "bn1", "maxpool", *(f"layer{i}" for i in "1234"), "fc"]
    assert "eval mode" in table.caption and all(module.training for module in model.modules())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.unused = nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(2, 2)
        self.register_buffer("seen", mg.zeros(()))
        self.calls, self.log = 0, []

    def forward(self, x, fail=False):
        x *= 2
        self.calls, self.seen, self.last = self.calls + 1, self.seen + 1, x
        self.log.append(x)
        y = self.drop(self.drop(self.norm(x)))
        if fail:
            raise KeyError("on purpose")
        return {"y": y}


@pytest.mark.parametrize("fail", [False, True])
def test_nothing_changes(fail, device):
    model, x = Stateful().to(device), mg.random.normal(size=(5, 4)).to(device, mg.float32)
    model.unused.eval()
    pending = model.norm.eval()(x).sum()
    model.norm.train()
    before, values, chance, attributes = (
        model.state_dict(),
        x.tolist(),
        mg.random.get_state(),
        set(vars(model)),
    )
    try:
        table = mg.summary(model, x, fail=fail)
        assert dict(zip(column(table, "layer"), column(table, "calls"), strict=True)) == {
            "Stateful": "1",
            "norm": "1",
            "drop": "2",
            "unused": "0",
        }
    except KeyError:
        assert fail
    assert all(np.array_equal(before[name], value) for name, value in model.state_dict().items())
    assert (x.tolist(), mg.random.get_state(), set(vars(model))) == (values, chance, attributes)
    assert (model.calls, model.log, model.norm.training, model.unused.training) == (0, [], True, False)
    assert all(p.grad is None for p in model.parameters())
    pending.backward()


def test_shared_parameters_count_once_and_compiled_models_are_seen_into():
    layer = nn.Linear(2, 2)
    table = mg.summary(mg.compile(nn.Sequential(layer, layer)), mg.ones(2, mg.float32))
    assert (table.parameters, column(table, "calls")) == (6, ["1", "2"])


def test_the_layer_that_fails_is_named():
    with pytest.raises(RuntimeError, match=r"failed is Sequential\.1$"):
        mg.summary(nn.Sequential(nn.ReLU(), nn.Linear(3, 3)), mg.ones(2, mg.float32))


def test_names_stay_text():
    model = nn.Sequential()
    model.add_module("<script>\n$x$", nn.ReLU())
    page = mg.summary(model, mg.ones(2))._repr_html_()
    assert "<script>" not in page and r"&lt;script&gt;\n$x$" in page


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((nn.ReLU, mg.ones(1)), {}, "instance of nn.Module"),
        ((nn.ReLU(), (1, 3)), {}, r"mg.zeros\(\(1, 3\)"),
        ((nn.ReLU(),), {"input_size": (1, 3)}, "not its shape"),
        ((nn.ReLU(),), {}, "needs an input"),
        ((nn.ReLU(), mg.ones(1)), {"depth": -1}, "depth"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.summary(*arguments, **options)
