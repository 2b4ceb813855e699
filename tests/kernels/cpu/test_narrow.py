"""Weights of 16 and 8 bits, and the dot-product instructions that only some processors have."""

import os
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base.dtypes import bfloat16
from minigrad._kernels.cpu.llvm import target
from minigrad._kernels.cpu.products import formats, instructions, product
from minigrad._kernels.cpu.products.instructions import INSTRUCTIONS
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.simd import address, register, store
from tests.helpers import ROOT
from tests.kernels.cpu.harness import assert_close, normal, refusal, run, scramble, sprinkle

pytestmark = pytest.mark.slow
HALVES = [np.dtype(np.float16), bfloat16()]


def check_drawn_layers(stored, dtype, seeds=40):
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        rows = rng.choice([1, 1, 2, 3, 5, 12, 13, 50])
        inputs, outputs = rng.permutation([rng.integers(1, 90), rng.choice([1, 16, 64, 130, 577, 1100])])
        x, g = (normal(rng, (rows, n), dtype) for n in (inputs, outputs))
        weight, scale = normal(rng, (outputs, inputs), stored), None
        if stored == np.int8:
            weight = scramble(rng, rng.integers(-128, 128, weight.shape, np.int8))
            scale = scramble(rng, (rng.random(outputs) / 50).astype(dtype))
        if seed % 5 == 0:
            x = sprinkle(rng, x, share=1 / x.size)
        bias = normal(rng, (outputs,), dtype) if seed % 2 else None
        wide = weight.astype(float) * (1 if scale is None else scale.astype(float)[:, None])
        with np.errstate(all="ignore"):
            y = np.einsum("ni,oi->no", x.astype(float), wide) + (0 if bias is None else bias.astype(float))
        assert_close(run("narrow_linear", x, weight, scale, bias), y, dtype)
        assert_close(run("narrow_linear_input_grad", g, weight, scale), g.astype(float) @ wide, dtype)
        if stored == dtype:
            assert_close(run("linear", x, weight, bias), y, dtype)


@pytest.mark.parametrize("stored", [np.int8, *HALVES], ids=str)
def test_drawn_layers(stored):
    check_drawn_layers(stored, np.float32)
    check_drawn_layers(stored, bfloat16() if stored == np.int8 else stored, 20)


def test_refusals():
    x, weight = np.ones((2, 4), np.float32), np.ones((3, 4), np.int8)
    assert "float64" in refusal("narrow_linear", x.astype(float), weight, None, None)
    assert "int8" in refusal("narrow_linear", x, weight.astype(np.int16), None, None)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("converts", {False, formats.CONVERTS_FLOAT16})
def test_every_16_bit_float_is_read_exactly(dtype, converts, monkeypatch):
    @kernel(outputs=1)
    def widen(start, stop, out, x):
        for i in range(start, stop):
            store(address(out, (i,)), 4, formats.read(formats.locate(x, (i,)), 4, register(out)))

    monkeypatch.setattr(formats, "CONVERTS_FLOAT16", converts)
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(-1, 4)
    widen.run(out := np.empty(x.shape, np.float32), x, count=len(x), cost=0)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(out, x.astype(np.float32))
    assert np.array_equal(np.signbit(out), x.view(np.int16) < 0)


@pytest.fixture
def only(monkeypatch):
    """Makes an instruction the only one that this processor has."""

    def install(instruction):
        monkeypatch.setattr(instructions, "INSTRUCTIONS", (instruction,))
        monkeypatch.setattr(target, "has", lambda feature: True)
        monkeypatch.setattr(product, "PAIRS_PAY", True)
        instructions.choose.cache_clear()
        return np.dtype(np.int8) if instruction.operands == "int8" else bfloat16()

    yield install
    instructions.choose.cache_clear()


def emulated(instruction):
    return instruction._replace(intrinsic="")


_RUNNABLE = [*map(emulated, INSTRUCTIONS), *(x for x in INSTRUCTIONS if target.has(x.feature))]


@pytest.mark.parametrize("instruction", _RUNNABLE, ids=lambda x: x.intrinsic or f"emulated {x.feature}")
def test_drawn_layers_with_each_instruction(instruction, only):
    stored = only(instruction)
    assert instructions.choose(stored, product._trial) == instruction
    check_drawn_layers(stored, np.float32 if stored == np.int8 else stored, 25)


@pytest.mark.parametrize("size", [0, 1e-42, 1e-29, 1, 1e29, 1e35])
def test_integer_products_keep_the_small_inputs_beside_an_outlier(size, only):
    only(emulated(INSTRUCTIONS[0]))
    rng = np.random.default_rng(0)
    x, weight = (
        (rng.uniform(-1e-3, 1e-3, (2, 200)) * size).astype(np.float32),
        rng.integers(-128, 128, (9, 200), np.int8),
    )
    x[:, 7] = size, -size
    got, expected = run("narrow_linear", x, weight, None, None), x.astype(float) @ weight.T
    np.testing.assert_allclose(got, expected, rtol=0, atol=3e-6 * np.abs(expected).max())


def test_an_instruction_that_gives_a_wrong_result_is_not_used(only, monkeypatch):
    stored, trial = only(emulated(INSTRUCTIONS[0])), product._trial
    monkeypatch.setattr(product, "_trial", lambda x, w, using: trial(x, w, using) + (using is not None))
    with pytest.warns(RuntimeWarning, match="vpdpbusd"):
        assert instructions.choose(stored, product._trial) is None


_ASSEMBLE = """
import sys, numpy as np
from llvmlite import binding as llvm
from minigrad._base.dtypes import bfloat16
from minigrad._kernels.cpu.runtime import loader
from minigrad._kernels.cpu.products import blocked, dots, instructions
from minigrad._kernels.cpu.llvm import target

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(*target.CPU)
f32, bf16, int8, int64 = np.dtype("float32"), bfloat16(), np.dtype("int8"), np.dtype("int64")
for x in (x for x in instructions.INSTRUCTIONS if target.has(x.feature)):
    vectors = (f32, 1), (f32, 1)
    if x.operands == "int8":
        sources = [dots.integer_dots(x).source(((f32, 2), (f32, 2), (int8, 2), *vectors))]
    else:
        sources = [
            dots.dots(1, x).source(((f32, 2), (bf16, 2), (bf16, 2), *vectors)),
            blocked.blocked(x).source(((f32, 5), (f32, 4), (f32, 4), *vectors, (int64, 1), int, int)),
        ]
    for source in sources:
        module = llvm.parse_assembly(loader._completed(source))
        module.triple = machine.triple
        module.verify()
        print(x.name, machine.emit_assembly(module).count(f"\\t{x.name}\\t") >= 4)
"""


@pytest.mark.parametrize(
    ("triple", "cpu", "expected"),
    [
        ("x86_64-linux-gnu", "znver4,+avx,+avx512f,+avx512vnni,+avx512bf16", "vpdpbusd vdpbf16ps vdpbf16ps"),
        ("x86_64-linux-gnu", "alderlake,+avx,+avxvnni", "vpdpbusd"),
        ("aarch64-linux-gnu", "neoverse-v1,+neon,+dotprod,+bf16", "sdot bfdot bfdot"),
    ],
)
def test_kernels_for_other_processors_have_their_instructions(triple, cpu, expected):
    command, variables = [sys.executable, "-c", _ASSEMBLE, triple], os.environ | {"MINIGRAD_CPU": cpu}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{name} True" for name in expected.split()], done.stderr


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("quantized", [False, True])
def test_no_grad_changes_no_bit_and_sees_every_write(dtype, quantized):
    layer = nn.Linear(260, 257, dtype=dtype)
    weight = nn.utils.quantize(layer).weight_int8 if quantized else layer.weight
    for shape in (260,), (1, 1, 260), (2, 2, 260), (2, 10, 260), (300, 260):
        x = mg.random.normal(size=shape).astype(dtype)
        for _ in range(2):
            with mg.no_grad():
                untracked = layer(x)
            assert untracked.dtype == dtype and mg.array_equal(untracked, layer(x))
            weight.data[:, 3] += 1


@pytest.mark.parametrize("stored", ["float32", "bfloat16", "int8"])
def test_a_few_compiled_rows_match_the_weights_as_they_are_now(stored):
    layer = nn.Linear(260, 257, dtype=stored.replace("int8", "float32"))
    weight = nn.utils.quantize(layer).weight_int8 if stored == "int8" else layer.weight
    compiled, x = mg.compile(lambda x: layer(x[:, ::2]), pure=True), mg.random.normal(size=(3, 520))
    for _ in range(4):
        expected = x.numpy()[:, ::2] @ np.asarray(layer.weight.detach(), float).T + layer.bias.numpy()
        with mg.no_grad():
            assert_close(compiled(x.astype("float32")).numpy(), expected, np.float32)
            assert_close(layer(x[:, ::2].astype("float32")).numpy(), expected, np.float32)
        weight.data[:, 3] += 1


_OTHER_REGISTERS = """
import sys, numpy as np
from minigrad._kernels.cpu.llvm import target

target.REGISTERS, target.CACHES = target.Registers(*map(int, sys.argv[1:])), target.Caches(16 << 10, 4 << 20)
from tests.kernels.cpu.harness import assert_close, reference, run

rng = np.random.default_rng(0)
for dtype, stored in (np.float32, np.int8), (np.float64, np.float64):
    name = "narrow_linear" if stored == np.int8 else "linear"
    scale = [None] * (stored == np.int8)
    for rows in 1, 45:
        shapes = (rows, 301), (rows, 277), (277, 301)
        x, g, weight = (rng.integers(-9, 9, shape).astype(dtype) for shape in shapes)
        assert np.array_equal(run(name, x, weight.astype(stored), *scale, g[0]), x @ weight.T + g[0])
        assert np.array_equal(run(name + "_input_grad", g, weight.astype(stored), *scale), g @ weight)
arrays = (*(rng.normal(size=(1, 2, n, 70)).astype(np.float32) for n in (3, 41, 41)), None, None, None)
options = {"scale": 0.1, "causal": False, "gain": 1.0}
assert_close(run("attention", *arrays, **options), reference("attention", *arrays, **options), np.float32)
"""


@pytest.mark.parametrize("registers", ["64 32", "16 32"], ids=["AVX-512", "NEON"])
def test_the_tiles_of_other_processors(registers):
    """LLVM splits or joins their registers to fit this processor's."""
    subprocess.run([sys.executable, "-c", _OTHER_REGISTERS, *registers.split()], cwd=ROOT, check=True)
