"""Weight norm, spectral norm, parametrizations and packed sequences, beside PyTorch's."""

import copy
import operator
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn.utils import parametrize, rnn
from tests.helpers import assert_close
from tests.nn.twins import assert_twins, module_pair

rng = np.random.default_rng(0)
X = rng.standard_normal((2, 3, 5))
NORMS = ["weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm"]


def normed(lib, norm, kind="Conv1d", **options):
    return operator.attrgetter(norm)(lib.nn.utils)(getattr(lib.nn, kind)(3, 4, 2), **options)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("kind", "options"), [("Conv1d", {}), ("ConvTranspose1d", {}), ("Conv1d", {"dim": -1})]
)
@pytest.mark.parametrize("norm", NORMS)
def test_norms_in_training_in_evaluation_and_once_removed(norm, kind, options, torch, device):
    if options and norm == "spectral_norm":
        options = {"dim": 2, "n_power_iterations": 3}
    pair = module_pair(torch, lambda lib: normed(lib, norm, kind, **options), device)

    def agree():
        twice = [lambda x, layer=layer: layer(x) * layer(x + 1) for layer in pair]
        assert_twins(torch, device, *twice, [X], {}, [list(layer.parameters()) for layer in pair])

    agree()
    for layer in pair:
        layer.eval()
    agree()
    for lib, layer in zip((mg, torch), pair, strict=True):
        if "." in norm:
            lib.nn.utils.parametrize.remove_parametrizations(layer, "weight")
        else:
            getattr(lib.nn.utils, f"remove_{norm}")(layer)
    assert list(pair[0].state_dict()) == list(pair[1].state_dict())
    assert type(pair[0]) is getattr(nn, kind)
    agree()


@pytest.mark.parametrize("norm", NORMS)
def test_a_normed_layer_can_be_copied_and_compiled(norm):
    layer, x = normed(mg, norm), X.astype(np.float32)
    layer(x)
    twins = [layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), mg.compile(copy.deepcopy(layer))]
    for twin in twins:
        optimizer = mg.optim.SGD(twin.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (twin(x) ** 2).mean().backward()
            optimizer.step()
    for twin in twins:
        assert_close(twin.eval()(x), layer.eval()(x), 1e-4, 1e-5)


def test_norms_start_from_the_weight():
    for norm in (nn.utils.weight_norm, nn.utils.parametrizations.weight_norm):
        layer = nn.Linear(3, 4)
        before = layer.weight.numpy().copy()
        assert_close(norm(layer).weight, before, 1e-5)
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2), n_power_iterations=50)
    assert_close(np.linalg.norm(layer.weight.numpy(), 2), 1, 1e-2)
    layer = nn.utils.spectral_norm(nn.Linear(3, 2))
    nn.init.ones_(layer.weight)
    assert (layer.weight_orig == 1).all()
    with pytest.raises(ValueError, match="has no weight_norm on 'weight'"):
        nn.utils.remove_weight_norm(layer)


class Positive(nn.Module):
    def forward(self, x):
        return mg.exp(x)

    def right_inverse(self, x):
        return mg.log(x)


def test_parametrizations_chain_and_can_be_assigned_through():
    layer = nn.LayerNorm(2)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", Positive())
    assert layer.parametrizations.weight.original is weight
    assert weight.tolist() == [0, 0]
    parametrize.register_parametrization(layer, "weight", Positive())
    layer.weight = mg.tensor([3, 4], mg.float32)
    assert_close(weight, np.log(np.log([3, 4])), 1e-5)
    assert parametrize.remove_parametrizations(layer, "weight").weight is weight
    assert_close(weight, [3, 4], 1e-5)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "bias", nn.Unflatten(0, (1, 2)))


def test_parameters_as_a_vector(torch, device):
    ours, theirs = module_pair(torch, lambda lib: lib.nn.Linear(3, 2), device)
    vector = nn.utils.parameters_to_vector(ours.parameters())
    assert_close(vector, torch.nn.utils.parameters_to_vector(theirs.parameters()).detach())
    nn.utils.vector_to_parameters(np.arange(8), ours.parameters())
    assert ours.bias.tolist() == [6, 7]
    with pytest.raises(ValueError, match=r"shape \(8,\), got \(9,\)"):
        nn.utils.vector_to_parameters(np.arange(9), ours.parameters())


@pytest.mark.parametrize("lengths", [[4, 4, 1], [2, 4, 3]])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_packed_sequences_through_recurrent_layers(kind, lengths, torch, device):
    pair = module_pair(
        torch, lambda lib: getattr(lib.nn, kind)(2, 3, 2, batch_first=True, bidirectional=True), device
    )

    def both(tools, layer):
        def run(x, h):
            packed = tools.pack_padded_sequence(x, lengths, True, enforce_sorted=lengths[0] == 4)
            output, state = layer(packed, (h, -h) if kind == "LSTM" else h)
            padded, counts = tools.pad_packed_sequence(output, True, -1.0, 6)
            assert counts.tolist() == lengths
            return packed.data, output.data, padded, state

        return run

    args = rng.standard_normal((3, 5, 2)), rng.standard_normal((4, 3, 3))
    parameters = [list(layer.parameters()) for layer in pair]
    assert_twins(torch, device, both(rnn, pair[0]), both(torch.nn.utils.rnn, pair[1]), args, {}, parameters)


def test_lists_of_sequences(torch, device):
    def both(tools):
        def run(*rows):
            packed = tools.pack_sequence(rows, enforce_sorted=False)
            left = tools.pad_sequence(rows, True, 7.0, "left")
            return tools.pad_sequence(rows), left, packed.data, tools.unpack_sequence(packed)

        return run

    rows = [rng.standard_normal((n, 2)) for n in (2, 4, 1)]
    assert_twins(torch, device, both(rnn), both(torch.nn.utils.rnn), rows, {})
    assert rnn.pad_sequence([[1, 2], [3]], True).dtype == mg.int64


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1, 2, 2], "enforce_sorted=False"), ([2, 1, 0], "got 0"), ([3, 1, 1], "got 3"), ([2, 1], "all 3")],
)
def test_bad_lengths(lengths, message):
    with pytest.raises(RuntimeError, match=message):
        rnn.pack_padded_sequence(X, lengths)
