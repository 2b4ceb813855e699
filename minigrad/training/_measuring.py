"""Running a model on batches, and averaging its loss and metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

from minigrad import _ops
from minigrad._base.interrupts import contextmanager
from minigrad._base.trees import leaves, map_tree
from minigrad._core.deferral import undeferred
from minigrad._core.modes import GradMode, recording
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watching
from minigrad.data import Dataset, DistributedSampler, IterableDataset
from minigrad.data._fetching import as_tensors
from minigrad.nn import Module
from minigrad.training._means import Denominators
from minigrad.training._process_group import ProcessGroup

# From a batch's output and target to their mean loss, or to a metric's mean.
Measure: TypeAlias = Callable[[Any, Any], Any]
Metrics: TypeAlias = Mapping[str, Measure] | Iterable[Measure]


class Tally:
    """Each batch's means, and what each counts for. These stay on their device until they are asked for."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.rows: list[list[float]] = []
        self._unread: list[list[Any]] = []

    def __len__(self) -> int:
        return len(self.rows) + len(self._unread)

    def add(self, row: list[Any]) -> None:
        self._unread.append([x.detach() if isinstance(x, Tensor) else x for x in row])

    def read(self) -> list[list[float]]:
        """Every batch so far, as [loss, *metrics, *their weights], for one transfer."""
        if self._unread:
            tensors = [x for row in self._unread for x in row if isinstance(x, Tensor)]
            wide = [x.to("float64", device=tensors[0].device) for x in tensors]
            read = iter(_ops.stack(wide).tolist() if wide else ())
            self.rows += [[next(read) if isinstance(x, Tensor) else x for x in row] for row in self._unread]
            self._unread = []
        return self.rows

    def means(self) -> dict[str, float]:
        return dict(zip(self.names, pooled(self.read()), strict=False))


def pooled(rows: Sequence[list[float]]) -> list[float]:
    """The row that one batch would give, if it held all the samples of these."""
    columns, count = list(zip(*rows, strict=True)), len(rows[0]) // 2
    totals = [sum(weights) for weights in columns[count:]]
    means = [
        sum(w * x for w, x in zip(weights, values, strict=True) if w) / total if total else values[0]
        for values, weights, total in zip(columns, columns[count:], totals, strict=False)
    ]
    return [*means, *totals]


def padded_batch(loader: Any) -> dict[int, int]:
    """{number: size} of the batch, if any, that ends with a sample repeated to even out the ranks."""
    batcher = loader if getattr(loader, "batch_sampler", None) is None else loader.batch_sampler
    sampler, size = getattr(batcher, "sampler", None), getattr(batcher, "batch_size", None) or 1
    if not isinstance(sampler, DistributedSampler):
        return {}
    last = len(sampler) - 1
    repeated = last * sampler.num_replicas + sampler.rank >= len(sampler.dataset)
    return {last // size: last % size + 1} if repeated else {}


class Evaluator:
    """A model with its loss and metrics."""

    def __init__(self, caller: str, model: Module, loss_fn: Measure, metrics: Metrics) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"{caller}: model must be an nn.Module, got {describe(model)}")
        if not callable(loss_fn) or isinstance(loss_fn, type):
            raise TypeError(f"{caller}: loss_fn must be a function of (output, target), got {loss_fn!r}")
        self.caller, self.model, self.loss_fn = caller, model, loss_fn
        self.metrics = _named(caller, metrics)
        self.names = ["loss", *self.metrics]
        devices = {parameter.device for parameter in model.parameters()}
        self.device = devices.pop() if len(devices) == 1 else None

    def check_batches(self, name: str, batches: Any, passes: int = 1) -> None:
        samples = isinstance(batches, Dataset) and not isinstance(batches, IterableDataset)
        if samples or not isinstance(batches, Iterable):
            raise TypeError(
                f"{self.caller}: {name} must give batches, got {describe(batches)}; use a DataLoader"
            )
        if passes > 1 and isinstance(batches, Iterator):
            raise TypeError(f"{self.caller}: {name} is an iterator, which lasts one epoch; use a DataLoader")

    def measure(
        self, batch: Any, padded: int | None, learn: Callable[[Tensor, Any], None] | None = None
    ) -> list[Any]:
        """A tally's row. `padded` is the size of a batch whose last sample must not count.

        `learn` gets the loss and its weight before a metric reads anything, so that `mg.compile` takes in its
        backward pass.
        """
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise TypeError(
                f"{self.caller}: a batch must be (input, ..., target), got {describe(batch)}; "
                "for two arrays, use DataLoader(TensorDataset(x, y), batch_size)"
            )
        *inputs, target = as_tensors(batch, self.device)
        sizes = [len(x) for x in leaves([target, inputs]) if isinstance(x, Tensor) and x.ndim]
        output, samples = self.model(*inputs), sizes[0] if sizes else len(target)
        loss, weight = self._mean("loss_fn", self.loss_fn, output, target, samples)
        if learn is not None:
            learn(loss, weight)
        return undeferred(self._row, [(loss, weight)], output, target, samples, padded)

    def _row(self, pairs: list[Any], output: Any, target: Any, samples: int, padded: int | None) -> list[Any]:
        share = (padded - 1) / padded if padded else 1
        with GradMode(False):
            if padded and share and all(_has_rows(x, padded) for x in leaves([output, target])):
                output, target = map_tree(lambda x: x[:-1] if x.ndim else x, [output, target])
                samples, share = padded - 1, 1
                pairs = [self._mean("loss_fn", self.loss_fn, output, target, samples)]
            pairs += [self._mean(name, f, output, target, samples) for name, f in self.metrics.items()]
            return [x for x, _ in pairs] + [w if share == 1 else w * share for _, w in pairs]

    def _mean(self, name: str, f: Measure, output: Any, target: Any, samples: int) -> tuple[Tensor, Any]:
        """What `f` gives, and its weight."""
        # Watching would make a compiled loss run eagerly, which in training costs too much.
        denominators, compiled = Denominators(samples), recording.get() and hasattr(f, "explain")
        with nullcontext() if compiled else watching(denominators):
            value = f(output, target)
        number = None if value is None else _ops.asarray(value)
        if number is None or number.size != 1:
            raise ValueError(
                f"{self.caller}: {name} must return one number, the batch's mean, got {describe(value)}"
            )
        return number.reshape(()) if number.ndim else number, denominators.total()

    def evaluate(
        self, batches: Iterable[Any], padded: dict[int, int], world: ProcessGroup | None = None
    ) -> dict[str, float]:
        tally = Tally(self.names)
        with keeping_modes(self.model), GradMode(False):
            self.model.eval()
            for batch in batches:
                tally.add(self.measure(batch, padded.get(len(tally))))
        if world is not None:
            tally.rows = [row for rows in world.gather(tally.read()) for row in rows]
        if not tally:
            raise ValueError(f"{self.caller}: there are no batches to evaluate")
        return tally.means()


def _has_rows(x: Any, count: int) -> bool:
    return isinstance(x, Tensor) and x.shape[:1] in ((), (count,))


def _named(caller: str, metrics: Metrics) -> dict[str, Measure]:
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed: list[Any] = list(metrics) if isinstance(metrics, Iterable) else [metrics]
        pairs = [(getattr(getattr(f, "func", f), "__name__", type(f).__name__), f) for f in listed]
    if not all(isinstance(name, str) and callable(metric) for name, metric in pairs):
        raise TypeError(
            f"{caller}: metrics must be a list or dict of functions, such as [mg.training.accuracy], "
            f"got {metrics!r}"
        )
    names = ["loss", *(name for name, _ in pairs)]
    columns = ["epoch", "lr", "seconds", *names, *(f"val_{name}" for name in names)]
    if taken := [name for name in columns if columns.count(name) > 1]:
        raise ValueError(f"{caller}: the name {taken[0]!r} is taken; give metrics as a dict, with others")
    return dict(pairs)


@contextmanager
def keeping_modes(model: Module) -> Iterator[None]:
    """Afterwards each module is in the mode, training or not, that it was in before."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def evaluate(
    model: Module, loss_fn: Measure, loader: Iterable[Any], metrics: Metrics = ()
) -> dict[str, float]:
    """The loss and metrics over all of `loader`'s samples, in evaluation mode and without gradients."""
    evaluator = Evaluator("evaluate", model, loss_fn, metrics)
    evaluator.check_batches("loader", loader)
    return evaluator.evaluate(loader, padded_batch(loader))
