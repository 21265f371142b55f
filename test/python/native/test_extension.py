"""The cache of built modules, with a stand-in for load() that builds a tiny module."""

import subprocess
import sysconfig
import types
from pathlib import Path

import pytest

from lora_mcts import UserError, extension

MODULE = """#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "optimized_lora_ext", "%s", -1};
PyMODINIT_FUNC PyInit_optimized_lora_ext(void) { return PyModule_Create(&definition); }
"""


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """The calls of load(). A module's docstring is the text of its file."""
    calls = []

    def load(name, sources, build_directory, **rest):
        calls.append({"name": name, "build_directory": build_directory, **rest})
        text = Path(sources[0]).read_text()
        if text == "broken":
            raise RuntimeError("expected a declaration")
        flags = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", f"{name}.so"]
        command = ["gcc", *flags, "-x", "c", "-"]
        subprocess.run(command, input=MODULE % text, text=True, cwd=build_directory, check=True)
        return types.ModuleType(name, text)

    monkeypatch.setattr(extension.cpp_extension, "load", load)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    monkeypatch.chdir(tmp_path)
    return calls


def load(text):
    Path("kernel.cu").write_text(text)
    return extension.load_extension("kernel.cu", Path("cache").resolve()).__doc__


def test_the_call_is_the_graders_in_a_folder_of_its_own(builds):
    load("one")
    load("two")
    folders = {Path(call.pop("build_directory")) for call in builds}
    assert len(folders) == 2
    assert not any(folder.exists() for folder in folders)
    graders = {"name": "optimized_lora_ext", "extra_cuda_cflags": ["-O3"], "with_cuda": True}
    assert builds == [graders] * 2


def test_each_content_and_architecture_is_built_once(builds, monkeypatch):
    texts = ["one", "two", "one", "two"]
    assert [load(text) for text in texts] == texts
    assert len(builds) == 2
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    load("one")
    assert len(builds) == 3


def test_a_damaged_entry_is_rebuilt(builds):
    load("one")
    (library,) = Path("cache").glob("*/*/*.so")
    library.write_text("damaged")
    with pytest.warns(UserWarning, match="damaged"):
        assert [load("one"), load("one")] == ["one", "one"]
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(capsys):
    Path("cache").touch()
    assert load("one") == "one"
    assert "not cached" in capsys.readouterr().err


def test_errors_name_the_file():
    with pytest.raises(UserError, match="failed on kernel.cu: expected a declaration"):
        load("broken")
    with pytest.raises(UserError, match="cannot read absent.cu"):
        extension.load_extension("absent.cu")
    with pytest.raises(UserError, match="kernel.txt is not a .cu file"):
        extension.load_extension("kernel.txt")
