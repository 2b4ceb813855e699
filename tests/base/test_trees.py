import collections
import dataclasses
import functools

import numpy as np
import pytest

from minigrad._base.trees import MismatchError, flatten, leaves

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: np.ndarray
    scale: float = 1.0
    name: str = "layer"
    width: int = dataclasses.field(default=3, metadata={"static": True})
    doubled: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "doubled", 2 * self.weight)


def test_a_dataclass_is_rebuilt_without_its_constructor():
    layer = Layer(np.ones(2))
    values, structure = flatten({"layers": [layer], "at": Point(1, None)})
    assert structure.paths("p") == [
        *(f"p['layers'][0].{n}" for n in ("weight", "scale", "doubled")),
        "p['at'].x",
    ]
    assert len(values) == structure.size == 4
    rebuilt = structure.unflatten("abcd")
    assert dataclasses.astuple(rebuilt["layers"][0]) == ("a", "b", "layer", 3, "c")
    assert rebuilt["at"] == Point("d", None)
    assert leaves([layer]) == [layer]


def test_a_cached_property_is_computed_afresh():
    @dataclasses.dataclass
    class Circle:
        radius: float

        @functools.cached_property
        def diameter(self):
            return 2 * self.radius

    circle = Circle(1.0)
    assert circle.diameter == 2
    assert flatten(circle)[1].unflatten([5.0]).diameter == 10


def test_prefixes_stand_for_the_leaves_below_them():
    structure = flatten(({"a": 1, "b": [2, 3]}, Layer(np.ones(2)), None))[1]
    assert structure.match([{"b": None, "a": 1}, 0, 5], prefix=True) == [1, None, None, 0, 0, 0]
    with pytest.raises(MismatchError, match=r"in_axes\[0\] must be a dict with \['a', 'b'\], got .*\['a'\]"):
        structure.match(({"a": 0}, 0, 0), "in_axes", prefix=True)
    with pytest.raises(MismatchError, match=r"in_axes\[0\]\['a'\] must be a single value, got a tuple of 2"):
        structure.match(({"a": (0, 1), "b": 0}, 0, 0), "in_axes", prefix=True)


def test_structures_compare_by_containers_and_static_values():
    first, second, renamed = (
        flatten([Layer(np.ones(n), name=s)])[1] for n, s in [(1, "a"), (2, "a"), (1, "b")]
    )
    assert len({first, second, renamed}) == 2
    assert first.difference(renamed, "carry") == "carry[0].name must be 'a', got 'b'"
