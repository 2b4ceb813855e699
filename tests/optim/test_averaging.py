import numpy as np
import pytest

import minigrad as mg
from minigrad.optim import swa_utils
from tests.helpers import assert_close


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("decay", [None, 0.7])
def test_averages_and_batch_norm_match_pytorch(decay, use_buffers, torch):
    batches, found = np.random.default_rng(0).standard_normal((4, 5, 3)).astype(np.float32), []
    for lib in mg, torch:
        swa, model = lib.optim.swa_utils, lib.nn.Sequential(lib.nn.BatchNorm1d(3))
        average = swa.AveragedModel(model, None, None, decay and swa.get_ema_multi_avg_fn(decay), use_buffers)
        optimizer = lib.optim.SGD(model.parameters(), lr=0.1)
        schedule = swa.SWALR(optimizer, 0.01, 3)
        for x in map(lib.tensor, batches):
            lib.sin(model(x) + x).sum().backward()
            optimizer.step(), schedule.step(), average.update_parameters(model)
        before = [x.tolist() for key, x in average.state_dict().items() if "batches" not in key]
        swa.update_bn([(lib.tensor(x), None) for x in batches], average.eval())
        assert not average.training and average.module[0].momentum == 0.1
        found.append([*before, *(x.tolist() for x in average.state_dict().values())])
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs, 1e-5, 1e-6)


def test_a_slow_average_of_16_bit_weights_moves():
    model = mg.nn.Linear(1, 1).to(mg.float16)
    mg.nn.init.ones_(model.weight)
    average = swa_utils.AveragedModel(model, avg_fn=swa_utils.get_ema_avg_fn(0.9999))
    average.update_parameters(model)
    mg.nn.init.constant_(model.weight, 2)
    for _ in range(100):
        average.update_parameters(model)
    assert average.module.weight.item() == np.float16(2 - 0.9999**100)
    with pytest.raises(ValueError, match="not those of its copy"):
        average.update_parameters(mg.nn.Linear(2, 1))
