"""Context managers that change which kernels cuBLAS runs."""

import contextlib
import os

import pytest
import torch


@contextlib.contextmanager
def changed(owner, getter, setter, value):
    if not hasattr(owner, setter):
        pytest.skip(f"this PyTorch has no {setter}")
    before = getattr(owner, getter)()
    getattr(owner, setter)(value)
    try:
        yield
    finally:
        getattr(owner, setter)(before)


def backend_setting(name, value):
    return changed(torch.backends.cuda, name, name, value)


@contextlib.contextmanager
def variable_set(name, value):
    """PyTorch keeps a workspace of the old size, so it is dropped at each change."""
    before = os.environ.get(name)
    os.environ[name] = value
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
        torch._C._cuda_clearCublasWorkspaces()


def cublaslt():
    return backend_setting("preferred_blas_library", "cublaslt")


def carveout(count):
    names = (f"_{verb}_sm_carveout_experimental" for verb in ("get", "set"))
    return changed(torch._C, *names, count)


# Each gives some to enter in turn. Only cuBLASLt heeds the carve-out.
SETTINGS = {
    "cublaslt": lambda: [cublaslt()],
    "carveout": lambda: [cublaslt(), carveout(40)],
    "workspace": lambda: [variable_set("CUBLAS_WORKSPACE_CONFIG", ":16:8")],
    # In KiB. PyTorch takes a workspace of none for a failed allocation.
    "lt_workspace": lambda: [cublaslt(), variable_set("CUBLASLT_WORKSPACE_SIZE", "1")],
    "workspace_call": lambda: [backend_setting("cublas_workspace_size", 2**17)],
}
