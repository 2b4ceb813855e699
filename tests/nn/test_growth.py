"""The work that large models cause, counted in calls so that no clock is involved."""

import sys

import pytest

from minigrad import nn


def calls(function, *args):
    count, before = 0, sys.getprofile()

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        function(*args)
    finally:
        sys.setprofile(before)
    return count


@pytest.mark.parametrize("kind", [nn.ModuleList, nn.Sequential])
@pytest.mark.parametrize(
    "use",
    [
        lambda held: (held[5], held[-1], held[2:4], len(held), held.get_submodule("9")),
        lambda held: held.append(nn.ReLU()).extend([nn.ReLU()]).add_module("last", nn.ReLU()),
        lambda held: held.insert(0, nn.ReLU()).insert(-1, nn.ReLU()).__setitem__(3, nn.ReLU()),
        lambda held: (held.pop(), held.pop(0)),
    ],
)
def test_a_list_s_length_costs_no_calls(kind, use):
    small, large = (calls(use, kind().extend([nn.ReLU()] * n)) for n in (10, 50))
    assert large <= small


def test_a_dict_s_length_costs_no_calls():
    def use(held):
        held["new"] = held["3"]
        return len(held), "9" in held, held.pop("9")

    small, large = (nn.ModuleDict({str(i): nn.ReLU() for i in range(n)}) for n in (10, 50))
    assert calls(use, large) <= calls(use, small)


def diamonds(depth):
    model = nn.BatchNorm1d(1)
    for _ in range(depth):
        model = nn.Sequential(nn.Sequential(model), nn.Sequential(model))
    return model


@pytest.mark.parametrize(
    "use",
    [
        lambda model: [*model.parameters(), *model.buffers(), *model.modules()],
        lambda model: model.train().eval().eval(),
        lambda model: model.double().apply(id).requires_grad_(False).zero_grad(),
        repr,
    ],
)
def test_shared_modules_are_visited_once(use):
    assert calls(use, diamonds(8)) < 2.5 * calls(use, diamonds(4))


def test_saving_and_loading_are_linear():
    small, large = (nn.ModuleList(nn.PReLU() for _ in range(n)) for n in (4, 16))
    assert calls(large.load_state_dict, large.state_dict()) < 4 * calls(
        small.load_state_dict, small.state_dict()
    )


def test_a_shared_block_ends_in_the_mode_that_pytorch_leaves(torch):
    def play(nn):
        class Frozen(nn.Sequential):
            def train(self, mode=True):
                super().train(mode)
                self[0][0].eval()
                return self

        shared = nn.Sequential(nn.Dropout())
        orders = [Frozen(shared), nn.Sequential(shared)], [nn.Sequential(shared), Frozen(shared)]
        return [nn.Sequential(*order).train()[0][0][0].training for order in orders]

    assert play(nn) == play(torch.nn) == [True, False]
