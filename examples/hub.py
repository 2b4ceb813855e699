"""What the examples with published weights share: a model's files, and a command line.

A model is a folder with config.json and safetensors weights, here or on the Hugging Face Hub.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import minigrad as mg


def fetch(source: str, name: str) -> Path:
    """The file `name` of a model. The Hub's files are downloaded once, to its client's cache."""
    if (folder := Path(source).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"the folder {source} has no {name}")
        return folder / name
    if folder.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source):
        raise FileNotFoundError(f"{source} is neither a folder nor a name on the Hub, such as owner/model")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:  # the client's own errors, and those of its HTTP library
        raise OSError(f"{source} is not a folder, and the Hub did not give its {name}: {error}") from None


def read_config(source: str, **expected: str) -> dict[str, Any]:
    path = fetch(source, "config.json")
    try:
        config = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from None
    for key, value in expected.items():
        if config.get(key) != value:
            raise ValueError(f"this example needs {key} {value!r}, and {source} has {config.get(key)!r}")
    return config


def read_weights(source: str) -> dict[str, mg.Tensor]:
    folder = Path(source).expanduser()
    return dict(mg.load(folder if folder.is_dir() else fetch(source, "model.safetensors")))


def prepare(folder: Path) -> None:
    """Call this before training, so that a folder that cannot be written wastes no work."""
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write in {folder}")


def write(folder: Path, config: dict[str, Any], weights: dict[str, mg.Tensor]) -> None:
    prepare(folder)
    mg.save(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def commands(description: str | None, model: str, use: str) -> tuple[argparse.ArgumentParser, ...]:
    """A parser, its command named `use`, and its command `fine-tune`."""
    parser = argparse.ArgumentParser(description=description)
    chooser = parser.add_subparsers(required=True)
    first, tune = chooser.add_parser(use), chooser.add_parser("fine-tune")
    for command in (first, tune):
        command.add_argument("--model", default=model, help=f"a folder, or a name on the Hub ({model})")
        command.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
        command.add_argument("--seed", type=int, help="makes the run repeatable")
    tune.add_argument("--output", type=Path, required=True, help="the folder to save the model in")
    for option, kind in {"--epochs": count, "--batch-size": count, "--lr": float}.items():
        tune.add_argument(option, type=kind, help="default %(default)s")
    return parser, first, tune


def run(parser: argparse.ArgumentParser, argv: list[str] | None) -> None:
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console has every character
    try:
        if args.seed is not None:
            mg.manual_seed(args.seed)
        args.run(args)
    except ModuleNotFoundError as error:
        parser.exit(1, f"error: {error}. In minigrad's folder, run: pip install '.[examples]'\n")
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
