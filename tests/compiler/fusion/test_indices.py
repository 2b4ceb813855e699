"""Linear indices against plain integers."""

import itertools

import numpy as np
import pytest

from minigrad._compiler.fusion.indices import Box, Split, dot


def at(linear, counts):
    return linear.constant + sum(factor * counts[counter] for counter, factor in linear.terms)


@pytest.mark.parametrize("seed", range(40))
def test_boxes_cover_each_element_once_and_divide_and_compare_as_integers_do(seed):
    rng = np.random.default_rng(seed)
    shape, factors = tuple(rng.integers(1, 9, 3).tolist()), rng.integers(-12, 13, 3).tolist()
    shift, limit, divisor = *rng.integers(-20, 20, 2).tolist(), int(rng.integers(1, 13))
    boxes, seen = [Box.whole(shape)], []
    while boxes:
        box = boxes.pop()
        linear = dot(box.element, factors).shifted(shift)
        try:
            (quotient, remainder), below = linear.divided(divisor), linear.below(limit)
        except Split as split:
            boxes += box.parts(split)
            continue
        for numbers in itertools.product(*(range(counter.size) for counter in box.counters)):
            counts = dict(zip(box.counters, numbers, strict=True))
            seen.append(index := tuple(at(place, counts) for place in box.element))
            n = np.dot(index, factors) + shift
            assert (at(quotient, counts), at(remainder, counts), below) == (*divmod(n, divisor), n < limit)
    assert sorted(seen) == list(np.ndindex(shape))
