"""The same values in PyTorch and in minigrad.torch."""

import minigrad as mg
import minigrad.torch as ours


def to_ours(value, seen=None):
    import torch

    seen = {} if seen is None else seen
    if isinstance(value, torch.Tensor):
        if id(value) not in seen:
            values = mg.tensor(value.detach().resolve_conj().resolve_neg().contiguous())
            seen[id(value)] = ours.as_tensor(values).requires_grad_(value.requires_grad)
        return seen[id(value)]
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(ours, str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return ours.device(str(value))
    if isinstance(value, dict):
        return {key: to_ours(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(to_ours(item, seen) for item in value)
    return value


def to_theirs(x):
    import torch

    if x.dtype is ours.bfloat16:
        return to_theirs(x.float()).bfloat16()
    return torch.from_numpy(x.native.numpy().copy())
