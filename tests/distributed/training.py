"""Scenarios for DistributedDataParallel. Each rank compares it with a plain model that sees all the data."""

import copy
import tempfile
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import data, nn, optim
from minigrad import distributed as dist
from minigrad._base import dispatch
from minigrad.distributed import DistributedDataParallel, _job
from tests.helpers import assert_close


def twins(build, device, **options):
    """A wrapped model that starts differently on each rank, and a plain one like rank 0's."""
    mg.manual_seed(0)
    plain = build().to(device)
    mg.manual_seed(dist.rank())
    return DistributedDataParallel(build().to(device), **options), plain


def inputs(rank, device, step=0):
    return mg.tensor(np.random.default_rng([rank, step]).normal(size=(5, 4)), mg.float32, device=device)


def assert_same_everywhere(tensors):
    dist.all_gather_object(found := [None] * dist.world_size(), [x.tobytes() for x in tensors])
    assert all(theirs == found[0] for theirs in found)


def assert_same_grads(model, plain):
    for (name, ours), theirs in zip(model.named_parameters(), plain.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None), name
        if ours.grad is not None:
            assert (ours.grad.stype, ours.grad.dtype) == (theirs.grad.stype, ours.dtype), name
            assert_close(ours.grad, theirs.grad, 1e-5, 1e-6)
    assert_same_everywhere(p.grad for p in model.parameters() if p.grad is not None)


def compare(model, plain, *losses):
    """Run backward on each `loss(model, rank)`, syncing only the last."""
    for loss in losses:
        with nullcontext() if loss is losses[-1] else model.no_sync():
            loss(model, dist.rank()).backward()
        for rank in range(dist.world_size()):
            (loss(plain, rank) / dist.world_size()).backward()
    assert_same_grads(model, plain)


class Branches(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(4, 4) for _ in range(4)]

    def forward(self, x, *chosen):
        for index in chosen:
            x = np.tanh(self.layers[index](x))
        return (x * x).sum()


def through(device, *paths):
    """A loss that takes each rank through its own layers."""
    return lambda model, rank: model(inputs(rank, device).requires_grad_(), *paths[rank % len(paths)])


def training_matches_one_process_on_the_whole_batch(device):
    def build():
        return nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))

    rng = np.random.default_rng(0)
    dataset = mg.data.TensorDataset(rng.random((36, 2, 6, 6), np.float32), rng.integers(0, 3, 36))
    model, plain = twins(build, device, bucket_cap_mb=1e-4)
    for trained, share in ((model, {}), (plain, {"num_replicas": 1, "rank": 0})):
        sampler = dist.DistributedSampler(dataset, **share)
        loader = mg.data.DataLoader(dataset, 12 // sampler.num_replicas, sampler=sampler, device=device)
        optimizer = mg.optim.SGD(trained.parameters(), 0.1, momentum=0.9)
        for epoch in range(3):
            sampler.set_epoch(epoch)
            for images, labels in loader:
                optimizer.zero_grad()
                F.cross_entropy(trained(images), labels).backward()
                optimizer.step()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs, 0, 1e-5)
    assert_same_everywhere(model.parameters())


def buckets_are_sent_while_backward_runs(device):
    if dist.world_size() == 1:
        return
    model, _ = twins(Branches, device, bucket_cap_mb=80 / 2**20)  # a layer each
    events, start_sum = [], _job.group().start_sum

    def spy(values):
        events.append("send")
        transfer = start_sum(values)
        return mock.Mock(poll=transfer.poll, wait=lambda: (events.append("wait"), transfer.wait()))

    def announce(layer, _, result):
        result.register_hook(lambda _: events.append(model.module.layers.index(layer)))

    for layer in model.module.layers:
        layer.register_forward_hook(announce)
    with mock.patch.object(_job.group(), "start_sum", spy):
        model(inputs(dist.rank(), device), 2, 0, 3, 1).backward()  # not the order they were made in
    assert events == [1, "send", 3, "send", 0, "send", 2, "send", *["wait"] * 4]


def ranks_may_use_different_parameters(device):
    for cap in (0, 25):
        model, plain = twins(Branches, device, bucket_cap_mb=cap)
        for paths in ([(0, 1), (2, 0)], [(1,), ()], [(), (2, 1, 0)]):
            model.zero_grad(), plain.zero_grad()
            compare(model, plain, through(device, *paths))
            assert model.module.layers[3].weight.grad is None


def gradients_accumulate(device):
    model, plain = twins(Branches, device, bucket_cap_mb=0)
    compare(model, plain, through(device, (0, 1), (2,)), through(device, (0,)))
    compare(model, plain, through(device, (3, 0), (1,)))  # on top of averages
    with model.no_sync(), mock.patch.object(_job.group(), "agree_on", side_effect=AssertionError):
        through(device, (0,))(model, 0).backward()


def tied_frozen_and_checkpointed_layers(device):
    def build():
        model = Branches()
        model.layers[1].weight = model.layers[0].weight
        model.layers[2].requires_grad_(False)
        return model

    def loss(model, rank):
        return mg.checkpoint(model, inputs(rank, device), 0, 2, 1, 3)

    model, plain = twins(build, device, bucket_cap_mb=0)
    compare(model, plain, loss)
    assert model.module.layers[2].weight.grad is None
    model.requires_grad_(), plain.requires_grad_()
    compare(model, plain, loss)


def sparse_gradients_stay_sparse(device):
    class Tables(nn.Module):
        def __init__(self):
            self.tables = [nn.Embedding(50, 3, sparse=True) for _ in range(4)]

        def forward(self, rank):
            ids = mg.tensor([7, 7, *range(10 * rank, 11 * rank + 2)], device=device)
            first, second, third, _ = self.tables
            extra = (second(ids) ** 3).sum() + (third.weight**2).sum() if rank else third(ids).sum()
            return (first(ids) ** 2).sum() + extra

    model, plain = twins(Tables, device)
    with dispatch.settings(kernels=True):  # adding sparse tensors is one
        compare(model, plain, lambda model, rank: model(rank), lambda model, rank: model(rank) * 2)
    assert model.module.tables[0].weight.grad.stype == "row_sparse"


def an_overflow_on_one_rank_skips_the_step_on_all(device):
    for half in (False, True):
        model, _ = twins(lambda: nn.Linear(4, 2), device)
        model.to(dtype=mg.float16 if half else mg.float32)
        optimizer, scaler = mg.optim.SGD(model.parameters(), 0.1), mg.amp.GradScaler(device, 64)
        for overflows in (True, False):
            before = model.module.weight.tobytes()
            optimizer.zero_grad()
            with mg.amp.autocast(device, mg.float16):
                result = model(inputs(dist.rank(), device).astype(model.module.weight.dtype))
            factor = 1e4 if overflows and dist.rank() == dist.world_size() - 1 else 1
            scaler.scale(result.astype(mg.float32).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            assert (model.module.weight.tobytes() == before, scaler.get_scale()) == (overflows, 32)
        assert_same_everywhere(model.parameters())


def dtypes_may_be_mixed(device):
    class Mixed(nn.Module):
        def __init__(self):
            dtypes = (mg.float16, mg.bfloat16, mg.float32, mg.float64, mg.complex64)
            self.values = [nn.Parameter(mg.ones(shape, d)) for d in dtypes for shape in ((), (3,), (0,))]

        def forward(self, factor):
            return sum(np.real(x.astype(mg.complex128) * (factor + 2j)).sum() for x in self.values)

    model, plain = twins(Mixed, device)
    compare(model, plain, lambda model, rank: model(12.0 * rank))


def buffers_follow_the_first_rank(device):
    class Scaled(nn.Module):
        def __init__(self):
            self.norm = nn.BatchNorm1d(4)
            self.register_buffer("scale", mg.tensor(mg.random.random(4), mg.float32))

        def forward(self, x):
            return (self.norm(x) * self.scale).sum()

    model, plain = twins(Scaled, device)
    for loss in [model(inputs(dist.rank(), device, step)) for step in range(2)]:
        loss.backward()  # the second has saved `scale`, so the first must not write to it
    for step in range(2):
        plain(inputs(0, device, step))
    for ours, theirs in zip(model.buffers(), plain.buffers(), strict=True):
        assert_close(ours, theirs)
    model, _ = twins(Scaled, device, broadcast_buffers=False)
    model(x := inputs(dist.rank(), device)).backward()
    assert_close(model.module.norm.running_mean, x.mean(0) / 10, 1e-5)


def two_models_share_a_pass_and_copies_sync_too(device):
    (first, plain_first), (second, plain_second) = twins(Branches, device), twins(Branches, device)
    second = copy.deepcopy(second)

    def loss(a, b, rank):
        return (
            a(inputs(rank, device), 0) * b(inputs(rank, device), 1)
            if rank
            else (b(inputs(rank, device), 2) * a(inputs(rank, device), 1))
        )

    loss(first, second, dist.rank()).backward()
    for rank in range(dist.world_size()):
        (loss(plain_first, plain_second, rank) / dist.world_size()).backward()
    assert_same_grads(first, plain_first)
    assert_same_grads(second, plain_second)


def streamed_gradients_are_averaged(device):
    model, plain = twins(Branches, device)
    loss = through(device, (0, 1), (2,))
    for leaf, gradient in mg.autograd.stream_grads(loss(model, dist.rank())):
        leaf.grad = gradient
    for rank in range(dist.world_size()):
        (loss(plain, rank) / dist.world_size()).backward()
    assert_same_grads(model, plain)


def a_failed_pass_changes_nothing(device):
    model, plain = twins(Branches, device, bucket_cap_mb=0)
    with model.module.layers[0].weight.register_hook(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        through(device, (0, 1, 2))(model, dist.rank()).backward()
    assert all(p.grad is None for p in model.parameters())
    compare(model, plain, through(device, (0, 1, 2)))


def mistakes_are_explained(device):
    if dist.world_size() == 1:
        return
    for build, message in [
        (lambda r: nn.Linear(4, 2 + r), r"rank 0 has weight, parameter float32\[2, 4\].*rank 1 .*\[3, 4\]"),
        (lambda r: nn.Linear(4, 2, bias=r > 0), "rank 0 has nothing more, rank 1 has bias"),
        (lambda r: nn.Linear(4, 2).requires_grad_(not r), "rank 1 has weight, frozen"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            DistributedDataParallel(build(dist.rank()).to(device))
    model, _ = twins(Branches, device)
    loss = model(inputs(0, device), 0)
    with pytest.raises(RuntimeError, match="cannot be differentiated again"):
        loss.backward(create_graph=True)
    with pytest.raises(RuntimeError, match=r"(?s)rank 0: backward\(\) through model.*rank 1: barrier"):
        dist.barrier() if dist.rank() else loss.backward()
    model.module.layers[0] = nn.Linear(4, 4).to(device)
    with pytest.raises(RuntimeError, match="Wrap it again"):
        model(inputs(0, device), 0)


def fit_matches_one_process_and_resumes(device):
    size = dist.world_size()
    x = mg.concatenate([inputs(0, device, step) for step in range(3)])[: 4 * size]
    dataset = data.TensorDataset(x, x[:, ::-1] * mg.arange(len(x), dtype=mg.float32, device=device)[:, None])

    def fit(model, loader, epochs, **options):
        optimizer = optim.SGD(model.parameters(), 0.1)
        schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
        options |= {"validation": loader, "schedule": schedule, "patience": 2, "progress": False}
        return mg.fit(model, F.mse_loss, optimizer, loader, epochs, **options)

    shares = data.DataLoader(dataset, 2, sampler=dist.DistributedSampler(dataset, shuffle=False))
    model, plain = twins(lambda: nn.Linear(4, 4), device)
    ours, theirs = fit(model, shares, 3), fit(plain, data.DataLoader(dataset, 2 * size), 3)
    assert ours["lr"] == theirs["lr"] and ours["lr"][-1] < 0.1
    assert_close(ours.step_losses + ours["val_loss"], theirs.step_losses + theirs["val_loss"], 1e-5, 1e-6)
    assert_same_everywhere(model.parameters())

    def noisy():  # each rank has its own dropout masks
        return twins(lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 4)), device)[0]

    unbroken = fit(noisy(), shares, 2)
    with tempfile.TemporaryDirectory() as folder, mock.patch("builtins.print") as said:
        dist.broadcast_object_list(path := [f"{folder}/run"])
        fit(noisy(), shares, 1, checkpoint=path[0])
        assert fit(noisy(), shares, 2, checkpoint=path[0]).step_losses == unbroken.step_losses
        assert said.call_count == (dist.rank() == 0)
        if dist.world_size() > 1:  # each of the others has a folder of its own
            with pytest.raises(ValueError, match="only some ranks find"):
                fit(noisy(), shares, 2, checkpoint=f"{folder}/run")


def fit_accumulates(device):
    """Ranks have unequal numbers of labels, one batch has none, and the last step is short."""
    x = mg.concatenate([inputs(dist.rank(), device, step) for step in range(5)])[:5]
    labels = mg.tensor([0, 1, 2, -100 if dist.rank() else 3, 1], device=device)
    weights = []
    for size, accumulate in ((1, 2), (2, 1)):
        model, _ = twins(lambda: nn.Linear(4, 4), device)
        loader = data.DataLoader(data.TensorDataset(x, labels), size)
        optimizer = optim.SGD(model.parameters(), 0.1)
        mg.fit(model, F.cross_entropy, optimizer, loader, 2, accumulate=accumulate, progress=False)
        assert_same_everywhere(model.parameters())
        weights.append(model.module.weight.detach())
    assert_close(*weights, 1e-5, 1e-6)


SCENARIOS = [
    training_matches_one_process_on_the_whole_batch,
    buckets_are_sent_while_backward_runs,
    ranks_may_use_different_parameters,
    gradients_accumulate,
    tied_frozen_and_checkpointed_layers,
    sparse_gradients_stay_sparse,
    an_overflow_on_one_rank_skips_the_step_on_all,
    dtypes_may_be_mixed,
    buffers_follow_the_first_rank,
    two_models_share_a_pass_and_copies_sync_too,
    streamed_gradients_are_averaged,
    fit_matches_one_process_and_resumes,
    fit_accumulates,
    a_failed_pass_changes_nothing,
    mistakes_are_explained,
]
