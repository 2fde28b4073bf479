"""The fakes reject API violations, and have the real libraries' names and signatures. See install-bindings.sh."""

import inspect
import json
import os
import re
import subprocess
import tarfile
from enum import EnumMeta
from pathlib import Path
from types import FunctionType

import numpy as np
import onnxruntime
import pytest
from fake_cuda import ApiViolation, FakeGpu, make_fake_pycuda
from fake_onnxruntime import make_fake_onnxruntime
from fake_tensorrt import NANO_VERSIONS, NEWER_VERSIONS, VERSION_RANGES, InjectedFaults, make_fake_tensorrt

BINDINGS_DIRECTORY = Path(__file__).parents[2] / "build" / "bindings"

# Maps each dotted name on stdin to: null if it is missing, an enum member's value, whether a property is writable,
# or else the docstring, in which pybind11 lists the signatures.
INSPECT_BINDING_SCRIPT = """
import json, sys, tensorrt_bindings as trt
def describe_member(name):
    member = trt
    for part in name.split("."):
        member = getattr(member, part, None)
    if hasattr(type(member), "__members__"):
        return int(member)
    return None if member is None else bool(member.fset) if isinstance(member, property) else member.__doc__ or ""
json.dump({name: describe_member(name) for name in json.load(sys.stdin)}, sys.stdout)
"""


def get_public_members(module):
    """Return the public members of `module` and of its classes, by dotted name."""
    members = {name: member for name, member in vars(module).items() if not name.startswith("_")}
    for name, cls in list(members.items()):
        if isinstance(cls, EnumMeta):
            members.update({f"{name}.{member.name}": member for member in cls})
        elif isinstance(cls, type):
            members.update({f"{name}.{key}": getattr(cls, key) for key in vars(cls) if not key.startswith("_")})
    return members


def get_parameter_names(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def matches_signature(parameter_names, signature):
    """Return whether a pybind11 `signature` starts with `parameter_names`, and has defaults for the rest."""
    parameters = re.findall(r", (\w+): [^,=]*(=?)", signature)
    leading, trailing = parameters[: len(parameter_names)], parameters[len(parameter_names) :]
    return [name for name, _ in leading] == parameter_names and all(default for _, default in trailing)


def find_binding_or_skip(pattern):
    return next(BINDINGS_DIRECTORY.glob(pattern), None) or pytest.skip("run tests/gpu/install-bindings.sh first")


@pytest.mark.parametrize("version", NEWER_VERSIONS[1:])
def test_fake_tensorrt_matches_real_binding(version):
    directory = str(find_binding_or_skip(f"{version}*"))
    module = make_fake_tensorrt(version, FakeGpu(), InjectedFaults())
    fake_members = {
        **get_public_members(module),
        **{f"{name}.__init__": getattr(module, name) for name in ("Builder", "Runtime", "OnnxParser")},
    }
    environment = {**os.environ, "PYTHONPATH": directory, "LD_LIBRARY_PATH": directory}
    names = json.dumps([*fake_members, *VERSION_RANGES]).encode()
    command = [str(find_binding_or_skip("bin/python")), "-c", INSPECT_BINDING_SCRIPT]
    real_members = json.loads(subprocess.check_output(command, input=names, env=environment))
    assert {name for name, description in real_members.items() if description is not None} == set(fake_members)
    for name, member in fake_members.items():
        if isinstance(member, property):
            assert real_members[name] is True or (real_members[name] is False and not member.fset), name
        elif isinstance(type(member), EnumMeta):
            assert real_members[name] == int(member), name
        elif isinstance(member, FunctionType) or name.endswith("__init__"):
            overloads = re.findall(rf"{name.split('.')[1]}\(self: (.*)\) ->", real_members[name])
            assert any(matches_signature(get_parameter_names(member), overload) for overload in overloads), name


def test_fake_pycuda_matches_source_of_nano_version():
    with tarfile.open(str(find_binding_or_skip("pycuda-*.tar.gz"))) as archive:
        source = archive.extractfile("pycuda-2022.1/src/wrapper/wrap_cudadrv.cpp").read().decode()
    source = source[source.index("BOOST_PYTHON_MODULE") :]
    _, driver = make_fake_pycuda(FakeGpu())
    for name, member in get_public_members(driver).items():
        class_name, _, member_name = name.rpartition(".")
        section = source[source.index(f'"{class_name}"') :].split("typedef")[0] if class_name else source
        definition = re.search(rf'(?:"{member_name}"|(?:METHOD|FUNCTION|EXC)\({member_name}\b)([^;]*)', section)
        assert definition, name
        keywords = [] if class_name or isinstance(member, type) else re.findall(r'"([a-z_]+)"', definition.group(1))
        assert not keywords or get_parameter_names(member) == keywords, name


@pytest.mark.skipif(not hasattr(onnxruntime.OrtValue, "update_inplace"), reason="requires onnxruntime 1.11 or later")
def test_fake_onnxruntime_matches_real_package():
    for name, member in get_public_members(make_fake_onnxruntime(FakeGpu(), InjectedFaults())).items():
        class_name, _, member_name = name.rpartition(".")
        real_member = getattr(getattr(onnxruntime, class_name) if class_name else onnxruntime, member_name)
        if isinstance(member, FunctionType) and class_name:
            assert len(get_parameter_names(member)) <= len(get_parameter_names(real_member)), name


def test_fake_tensorrt_lacks_names_of_other_versions():
    trt = make_fake_tensorrt(NANO_VERSIONS[-1], FakeGpu(), InjectedFaults())
    assert not hasattr(trt.IBuilderConfig, "set_memory_pool_limit") and not hasattr(trt.DataType, "UINT8")
    with pytest.raises(ApiViolation, match="has no max_workspace_size"):
        make_fake_tensorrt("10.3.0", FakeGpu(), InjectedFaults()).IBuilderConfig().max_workspace_size = 1


def test_fake_pycuda_raises_on_api_violations():
    _, driver = make_fake_pycuda(FakeGpu())
    driver.init()
    with pytest.raises(ApiViolation, match="no context"):
        driver.mem_alloc(16)
    driver.Device(0).retain_primary_context().push()
    stream, allocation, pinned = driver.Stream(), driver.mem_alloc(16), driver.pagelocked_empty((4,), np.float32)
    with pytest.raises(ApiViolation, match="8 bytes on a buffer of 16"):
        driver.memcpy_htod_async(int(allocation), driver.pagelocked_empty((4,), np.float16), stream)
    with pytest.raises(ApiViolation, match="pageable"):
        driver.memcpy_htod_async(int(allocation), np.zeros(4, np.float32), stream)
    driver.memcpy_dtoh_async(pinned, int(allocation), stream)
    for access_memory in (lambda: pinned[0], lambda: np.copyto(np.empty(4), pinned), allocation.free):
        with pytest.raises(ApiViolation, match="before synchronization"):
            access_memory()
    stream.synchronize()
    allocation.free()
    with pytest.raises(ApiViolation, match="freed"):
        driver.memcpy_htod_async(int(allocation), pinned, stream)
