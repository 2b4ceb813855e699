"""Networks of linear layers and plain array ops."""

from __future__ import annotations

import math
from typing import Any

from .framework import Framework, Step


def chain(f: Framework) -> Step:
    """300 rounds of `tanh(y*x + x)` on 16 floats, forward and backward."""
    x, tanh = f.random(f.batch(16), requires_grad=True), f.lib.tanh

    def model(x: Any) -> Any:
        y = x
        for _ in range(5 if f.tiny else 300):
            y = tanh(y * x + x)
        return y

    return Step(model, x, lambda: model(x).sum())


def mlp(f: Framework) -> Step:
    """784-512-512-10, batch 128, Adam."""
    nn, batch = f.nn, f.batch(128)
    inputs, width = (20, 16) if f.tiny else (784, 512)
    model = nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    )
    return f.classify(model, f.random(batch, inputs), f.integers(10, batch), f.optim.Adam, lr=1e-6)


def policy(f: Framework) -> Step:
    """PPO's update of a Gaussian actor and a critic, each 17-64-64 with tanh. Batch 256, Adam."""
    nn, lib, batch = f.nn, f.lib, f.batch(256)
    observed, width, actions = (5, 8, 2) if f.tiny else (17, 64, 6)

    def tower(outputs: int) -> Any:
        hidden = nn.Linear(observed, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        return nn.Sequential(*hidden, nn.Linear(width, outputs))

    class Agent(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.actor, self.critic = tower(actions), tower(1)
            self.log_std = nn.Parameter(0.1 * f.random(actions))

        def forward(self, x: Any) -> Any:
            return self.actor(x), self.critic(x).squeeze(-1)

    agent, x, taken = Agent().to(f.device), f.random(batch, observed), f.random(batch, actions)
    old_log_prob, advantage, returns = f.random(batch) - 1.4 * actions, f.random(batch), f.random(batch)

    def loss() -> Any:
        mean, value = agent(x)
        z = (taken - mean) / lib.exp(agent.log_std)
        log_prob = (-0.5 * z**2 - agent.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
        ratio = lib.exp(log_prob - old_log_prob)
        gain = lib.minimum(ratio * advantage, lib.clip(ratio, 0.8, 1.2) * advantage).mean()
        return 0.5 * ((value - returns) ** 2).mean() - gain - 0.01 * agent.log_std.sum()

    return Step(agent, x, loss, f.optim.Adam(agent.parameters(), lr=1e-6))


def graph(f: Framework) -> Step:
    """3 rounds of gated message passing, width 64, on 8 graphs of 1,000 nodes and 8,000 edges. Adam."""
    nn, lib, graphs = f.nn, f.lib, f.batch(8)
    size, degree, width = (6, 2, 8) if f.tiny else (1000, 8, 64)
    nodes = graphs * size
    first = lib.arange(nodes * degree, device=f.device) // (size * degree) * size
    source, target = (first + f.integers(size, nodes * degree) for _ in range(2))

    class Round(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.send, self.receive = nn.Linear(width, width), nn.Linear(width, width)
            self.update, self.norm = nn.Linear(2 * width, width), nn.LayerNorm(width)

        def forward(self, h: Any) -> Any:
            sent = self.send(h)[source]
            gate = f.F.sigmoid((sent * self.receive(h)[target]).mean(axis=-1, keepdims=True))
            mean = f.sum_by_index(gate * sent, target, nodes) / (f.sum_by_index(gate, target, nodes) + 1e-6)
            return self.norm(h + f.F.relu(self.update(lib.concatenate([h, mean], axis=-1))))

    model = nn.Sequential(nn.Linear(32, width), Round(), Round(), Round(), nn.Linear(width, 10))
    return f.classify(model, f.random(nodes, 32), f.integers(10, nodes), f.optim.Adam, lr=1e-6)
