"""The decoder, bags, shuffles, unpooling, distances and the rarer losses, beside PyTorch's."""

import tracemalloc

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from tests.helpers import assert_close
from tests.nn.twins import assert_twins, module_pair

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape)


def layer(name, *args, **kwargs):
    return lambda lib: getattr(lib.nn, name)(*args, **kwargs)


IMAGE, VIDEO, ROWS = floats(2, 4, 6, 6), floats(1, 2, 5, 6, 7), floats(3, 4)
IDS, OFFSETS = np.array([1, 2, 4, 1, 1, 1, 3, 0, 2, 2, 4]), np.array([0, 3, 3, 5, 11])
SIGNS, LATER = rng.choice([-1, 1], (3, 4)), np.triu(np.ones((3, 3), bool), 1)
PADDED = np.arange(5) >= np.array([[5], [3]])

CASES = [
    (
        layer("Transformer", 4, 2, 1, 2, 6, 0.0),
        floats(5, 2, 4),
        floats(3, 2, 4),
        None,
        LATER,
        None,
        PADDED,
        None,
        PADDED,
    ),
    (
        layer("Transformer", 4, 2, 1, 1, 6, 0.0, "gelu", batch_first=True, norm_first=True, bias=False),
        floats(2, 5, 4),
        floats(2, 3, 4),
    ),
    (layer("TransformerDecoderLayer", 4, 2, 6, 0.0), ROWS, floats(5, 4), LATER, floats(3, 5)),
    (layer("Bilinear", 4, 2, 5), floats(2, 3, 4), floats(2, 3, 2)),
    *[
        (layer("EmbeddingBag", 5, 3, mode=mode, padding_idx=padding), *args)
        for mode in ("sum", "mean", "max")
        for padding in (None, 1)
        for args in ((IDS, OFFSETS), (IDS[:9].reshape(3, 3),))
    ],
    (layer("EmbeddingBag", 5, 3, mode="sum", include_last_offset=True), IDS, OFFSETS, floats(11)),
    (layer("EmbeddingBag", 5, 3, max_norm=0.5), IDS, OFFSETS),
    (layer("PixelShuffle", 2), IMAGE[0]),
    (layer("PixelUnshuffle", 3), IMAGE),
    (layer("ChannelShuffle", 2), floats(2, 6, 3)),
    (layer("Softmax2d"), IMAGE),
    (layer("UpsamplingNearest2d", scale_factor=2), IMAGE),
    (layer("UpsamplingBilinear2d", (4, 9)), IMAGE),
    (layer("LPPool1d", 2, 3, 2, True), IMAGE[0]),
    (layer("LPPool2d", 1.5, (2, 3)), abs(IMAGE)),
    (layer("LPPool2d", np.inf, 2), IMAGE),
    (layer("LPPool3d", 4, 2, 1), VIDEO),
    (layer("GaussianNLLLoss", full=True, eps=0.3, reduction="none"), ROWS, floats(3, 4), rng.random((3, 4))),
    (layer("GaussianNLLLoss"), ROWS, floats(3, 4), rng.random(3)),
    (layer("GaussianNLLLoss"), ROWS, floats(3, 4), 0.7),
    (layer("PoissonNLLLoss", False, True), abs(ROWS), 3 * rng.random((3, 4))),
    (layer("HingeEmbeddingLoss", 0.5, reduction="sum"), ROWS, SIGNS),
    (layer("SoftMarginLoss"), ROWS, SIGNS),
    (lambda lib: lib.nn.MultiLabelSoftMarginLoss(lib.ones(4), reduction="none"), ROWS, rng.random((3, 4))),
    (lambda lib: lib.nn.MultiMarginLoss(2, 0.7, lib.ones(4), reduction="none"), ROWS, np.array([3, 0, 1])),
    (layer("MultiMarginLoss", reduction="none"), ROWS[0], np.array(2)),
    (layer("MultiLabelMarginLoss"), ROWS, np.array([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1]])),
    (
        layer(
            "TripletMarginWithDistanceLoss",
            distance_function=lambda a, b: abs(a - b).sum(-1),
            margin=3,
            swap=True,
        ),
        ROWS,
        floats(3, 4),
        floats(3, 4),
    ),
    (layer("AdaptiveLogSoftmaxWithLoss", 8, 5, [2, 4], 2.0, True), floats(11, 8), IDS),
]


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("case", CASES, ids=lambda case: type(case[0](mg)).__name__)
def test_results_gradients_and_keys(case, torch, device):
    ours, theirs = module_pair(torch, case[0], device)
    assert_twins(torch, device, ours, theirs, case[1:], {}, [list(x.parameters()) for x in (ours, theirs)])


@pytest.mark.parametrize(("rank", "x"), [(1, IMAGE[0]), (2, IMAGE), (2, VIDEO[0]), (3, VIDEO)])
def test_unpooling(rank, x, torch, device):
    def both(lib):
        pool, unpool = getattr(lib.nn, f"MaxPool{rank}d"), getattr(lib.nn, f"MaxUnpool{rank}d")
        return lambda x: unpool(3, padding=1)(*pool(3, padding=1, return_indices=True)(x), x.shape[-rank:])

    assert_twins(torch, device, both(mg), both(torch), [x], {})


def test_a_maximum_that_windows_share_is_unpooled_once_and_so_is_its_gradient():
    x = mg.tensor([[0.0, 5.0, 1.0]], requires_grad=True)
    F.max_unpool1d(*F.max_pool1d(x, 2, 1, return_indices=True), 2, 1).sum().backward()
    assert x.grad.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("x", [floats(2, 3, 9, 12), floats(1, 2, 8, 9, 11)])
def test_fractional_pooling(x, torch, device):
    rank = x.ndim - 2
    samples = rng.random((*x.shape[:2], rank))

    def both(lib, where):
        pool = getattr(lib.nn, f"FractionalMaxPool{rank}d")
        return pool(2, None, 0.6, True, lib.tensor(samples, device=where))

    assert_twins(torch, device, both(mg, device), both(torch, "cpu"), [x], {})
    drawn = getattr(F, f"fractional_max_pool{rank}d")
    assert len({drawn(mg.tensor(x, device=device), 2, 5).numpy().tobytes() for _ in range(5)}) > 1


def test_adaptive_softmax_of_every_class(torch, device):
    ours, theirs = module_pair(torch, layer("AdaptiveLogSoftmaxWithLoss", 8, 7, [2, 4], 2.0), device)
    x = floats(30, 8)
    assert_twins(torch, device, ours.log_prob, theirs.log_prob, [x], {})
    assert ours.predict(mg.tensor(x, device=device)).tolist() == theirs.predict(torch.tensor(x)).tolist()


def test_the_causal_mask_and_first_weights(torch):
    ours, theirs = (lib.nn.Transformer.generate_square_subsequent_mask(3).numpy() for lib in (mg, torch))
    np.testing.assert_array_equal(ours, theirs, strict=True)
    for make in (layer("Transformer", 32, 2, 1, 1, 64, batch_first=True), layer("Bilinear", 16, 4, 300)):
        for a, b in zip(make(mg).parameters(), make(torch).parameters(), strict=True):
            assert_close(abs(a).max(), b.abs().max().detach(), 0.4)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 12]])
def test_bad_offsets(offsets):
    with pytest.raises(RuntimeError, match="offsets must start at 0 and rise to at most 11"):
        nn.EmbeddingBag(5, 2)(IDS, offsets)


def test_a_sparse_bag_and_a_frozen_one():
    bag = nn.EmbeddingBag.from_pretrained(floats(6, 2), freeze=False, mode="sum", sparse=True)
    bag(IDS, OFFSETS).sum().backward()
    assert bag.weight.grad.stype == "row_sparse"
    assert bag.weight.grad.numpy()[:, 0].tolist() == np.bincount(IDS, minlength=6).tolist()
    assert not nn.EmbeddingBag.from_pretrained(ROWS).weight.requires_grad


def test_hard_gumbel_softmax_draws_by_the_softmax_and_has_the_soft_gradient(device):
    chances = np.array([[0.2], [0.7], [0.1]])
    logits = mg.tensor(np.log(chances).repeat(2000, 1), device=device, requires_grad=True)
    found = []
    for hard in (False, True):
        mg.manual_seed(0)
        y = F.gumbel_softmax(logits, 0.5, hard, dim=0)
        found += mg.autograd.grad(y[0].sum(), [logits])
    assert set(y.numpy().flat) == {0, 1}
    assert_close(y.mean(1), chances[:, 0], 0, 0.04)
    assert_close(*found)


def test_feature_alpha_dropout_gives_pytorchs_two_values_to_whole_channels(torch, device):
    ours = nn.FeatureAlphaDropout(0.3)(mg.ones((8, 8, 3), device=device)).numpy()
    assert (ours == ours[..., :1]).all()
    assert_close(np.unique(ours), torch.nn.FeatureAlphaDropout(0.3)(torch.ones(8, 8, 3)).unique(), 1e-5)


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_distances_with_equal_rows(p, torch, device):
    x = np.concatenate([ROWS, ROWS[:1]])
    assert_twins(torch, device, F.cdist, torch.cdist, [np.stack([x, -x]), ROWS, p], {})
    assert_twins(torch, device, F.pdist, torch.pdist, [x, p], {})


@pytest.mark.parametrize(
    ("dtype", "p", "centre"),
    [(np.float32, 2, 100), (np.float64, 2, 0), (np.float64, 2, 1e8), (np.float32, 1, 0)],
)
def test_large_distances_with_near_rows(dtype, p, centre, torch):
    x = (floats(140, 64) + centre).astype(dtype)
    x[1] = x[0] + 1e-9
    ours, theirs = mg.tensor(x, requires_grad=True), torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y, expected = F.cdist(ours, ours, p), torch.cdist(theirs, theirs, p, "donot_use_mm_for_euclid_dist")
    y.sum().backward()
    expected.sum().backward()
    assert not y.diagonal().any()
    assert_close(y, expected.detach(), 1e-5)
    assert_close(ours.grad, theirs.grad, 1e-5, 1e-4)


def test_distances_do_not_hold_every_difference():
    x = mg.tensor(floats(200, 1000), mg.float32, requires_grad=True)
    F.cdist(x, x).sum().backward()  # compiles any kernels
    tracemalloc.start()
    F.cdist(x, x).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 200 * 1000


def test_large_distances_under_vmap_and_on_a_device(device):
    x = floats(2, 140, 64)
    expected = np.linalg.norm(x[:, :, None] - x[0], axis=-1)
    a = mg.tensor(x, device=device)
    assert_close(F.cdist(a, a[0]), expected)
    assert_close(mg.vmap(lambda rows: F.cdist(rows, a[0]))(a), expected)
