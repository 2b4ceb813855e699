"""A training run that resumes from its checkpoint, and as a script kills itself at a chosen moment."""

import os
import signal
import sys

import minigrad as mg
from minigrad import data, nn, optim
from minigrad._serialization import _container


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def write_half(file, header, arrays, write=_container.write):
    write(file, header, arrays[: len(arrays) // 2])
    file.flush()
    die()


def train(path, moment=None, last_epoch=None):
    mg.manual_seed(1)
    samples = data.TensorDataset(mg.random.random((20, 1, 4, 4), mg.float32), mg.random.normal(size=(20, 2)))
    augment = data.Compose([data.RandomCrop(4, 1), data.RandomHorizontalFlip()])
    loader = data.DataLoader(samples, 6, shuffle=True, num_workers=2, transform=augment)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 5), nn.ReLU(), nn.Linear(5, 2))
    optimizer = optim.AdamW(model.parameters())
    parts = {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 20),
    }
    done = 0
    if os.path.exists(path):
        state = mg.load(path)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        mg.random.set_state(state["random"])
        done = state["epochs"]
    for epoch in range(done, 5):
        for x, y in loader:
            optimizer.zero_grad()
            ((model(x + mg.random.normal(0, 0.1, x.shape, dtype=x.dtype)) - y) ** 2).mean().backward()
            optimizer.step()
            parts["schedule"].step()
            if (moment, epoch) == ("training", last_epoch):
                die()
        if (moment, epoch) == ("writing", last_epoch):
            _container.write = write_half
        if (moment, epoch) == ("renaming", last_epoch):
            os.replace = die
        state = {name: part.state_dict() for name, part in parts.items()}
        mg.save({**state, "random": mg.random.get_state(), "epochs": epoch + 1}, path)


if __name__ == "__main__":
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
