"""Every call that goes to `cupy.cuda.cudnn`, made on the real compiled module of CuPy 13.6.

It is installed apart from the CuPy in use: in $MINIGRAD_CUPY13, or else in the folder cupy13 of the virtual
environment. The cuDNN 8 that it links to is replaced by functions that do nothing.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad._kernels import nvidia
from minigrad._kernels.cudnn import api
from tests import emulator
from tests.helpers import run_python

pytestmark = pytest.mark.cuda
FOLDER = Path(os.environ.get("MINIGRAD_CUPY13") or Path(sys.prefix, "cupy13"))

_ASK = """
import ctypes, json, sys
sys.path.insert(0, {folder!r})
ctypes.CDLL({empty_library!r})
import cupy
from minigrad._kernels import nvidia
from minigrad._kernels.cudnn import api, library

found = library.find()
calls = {{}}
for name in api.SHARED:
    kinds = [kind for kind in api.parameters(name).values() if not nvidia.is_output(kind)]
    try:
        getattr(found.binding, name)(*(0.5 if isinstance(kind().value, float) else 1 for kind in kinds))
    except RuntimeError:  # it has taken the arguments, and gone on to ask the GPU for its stream
        pass
    calls[name] = getattr(found.binding, name).__doc__.splitlines()[0]
print(json.dumps({{
    "versions": [cupy.__version__, found.binding_name],
    "calls": calls,
    "constants": {{k[6:]: int(v) for k, v in vars(found.binding).items() if k.startswith("CUDNN_")}},
    "others": [name for name in api.OURS_ONLY if hasattr(found.binding, name)],
    "rankings are readable": hasattr(found.binding.CuDNNAlgoPerf(0, 0, 0, 0, 0, 0), "algo"),
}}))
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    modules = list(FOLDER.glob("cupy_backends/cuda/libs/cudnn.*.so"))
    if not modules:
        pytest.skip(
            f"needs CuPy 13.6: pip install --no-deps --target {FOLDER} cupy-cuda12x==13.6.0 fastrlock"
        )
    if reason := emulator.missing_compiler():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("cudnn8")
    symbols = subprocess.run(["nm", "-Du", modules[0]], capture_output=True, text=True, check=True).stdout
    bodies = dict.fromkeys(re.findall(r"\b(cudnn\w+)", symbols), "0") | {"cudnnGetVersion": "8800"}
    source = "".join(f'extern "C" long {name}() {{ return {value}; }}\n' for name, value in bodies.items())
    # A ranking reports its length through a pointer.
    source = re.sub(
        r"(Algorithm_v7)\(\) \{", r"\1(long, long, long, long, long, int, int* count) { *count = 0;", source
    )
    (folder / "versions").write_text("libcudnn.so.8 { global: *; };")
    options = [
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcudnn.so.8,--version-script,versions",
        "-o",
        "libcudnn.so.8",
    ]
    subprocess.run(["g++", "-xc++", "-", *options], input=source, text=True, cwd=folder, check=True)
    return json.loads(
        run_python(_ASK.format(folder=str(FOLDER), empty_library=str(folder / "libcudnn.so.8")))
    )


def test_its_binding_is_the_one_that_is_found(answers):
    assert answers["versions"] == ["13.6.0", "cupy.cuda.cudnn"]


def test_each_call_takes_our_arguments_in_our_order(answers):
    # Where CuPy has another name for a parameter than today's headers have.
    renamed = {
        "stream": "streamId", "dataType": "computeType", "RNNDataDesc": "rnnDataDesc",
        "srcDesc": "xDesc", "srcData": "x", "filterDesc": "wDesc", "filterData": "w", "destDesc": "yDesc",
        "destData": "y", "diffDesc": "dyDesc", "diffData": "dy",
    }  # fmt: skip
    for name in api.SHARED:
        theirs = [
            text.split() for text in re.search(r"\((.*)\)", answers["calls"][name])[1].split(",") if text
        ]
        ours = {
            parameter: kind for parameter, kind in api.parameters(name).items() if not nvidia.is_output(kind)
        }
        gradient = "dx" if "BackwardData" in name else "dw" if "_v3" in name else "grad"
        aliases = renamed | {"gradDesc": f"{gradient}Desc", "gradData": gradient}
        if "WorkspaceSize" in name and "Filter" in name:
            aliases["filterDesc"] = "gradDesc"
        for (*c_type, parameter), (expected, kind) in zip(theirs, ours.items(), strict=True):
            assert expected in (parameter, aliases.get(parameter)), (name, parameter)
            assert (c_type[0] in ("float", "double")) == isinstance(kind().value, float), (name, parameter)


def test_the_constants_that_it_has_are_ours(answers):
    shared = answers["constants"].keys() & vars(api).keys()
    assert len(shared) > 20 and all(answers["constants"][name] == getattr(api, name) for name in shared)


def test_it_lacks_what_we_do_without(answers):
    assert answers["others"] == [] and not answers["rankings are readable"]
