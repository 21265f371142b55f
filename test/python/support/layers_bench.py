"""A bench on which the CPU passes for a GPU: a stand-in search, and a clock that tests set.

The host, nvcc, the cache, the operators and the checks of accuracy are the real ones.
Tests import this before pytest loads it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
from torch import nn

import lora_mcts
from lora_mcts import UserError
from lora_mcts.native import cache, host, installation, store, toolchain
from lora_mcts.ops import dropout, kernels
from lora_mcts.tuning import measure

HERE = Path(__file__).parent
IN, OUT, RANK, SCALE, TOKENS = 64, 96, 8, 2.0, 128


def stand_in_gpu(device):
    return toolchain.Gpu("Stand-in GPU", "90a")


def second_wins(calls, device, rounds=0):
    return [2.0, 1.0]


class Bench:
    def __init__(self, folder):
        self.cache = folder / "cache"
        self.log = folder / "searches.jsonl"
        self.runs = []  # The shape of each tuned kernel that has run, or an adapters' product.

    @property
    def searches(self):
        return [call for call in self._calls() if not call["apply"]]

    @property
    def replays(self):
        return [call for call in self._calls() if call["apply"]]

    def _calls(self):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [json.loads(line) for line in lines]

    def layouts_run(self):
        return take_layouts(self.runs)

    def tune(self, **changes):
        settings = {"tokens": TOKENS, "rank": RANK, "scale": SCALE, "progress": False} | changes
        records = lora_mcts.tune(IN, OUT, **{"device": "cpu"} | settings)
        self.runs.clear()
        return records

    def accelerate(self, model, example, **settings):
        report = lora_mcts.accelerate(model, example, progress=False, **settings)
        self.runs.clear()
        return report

    def start_process(self, code, **environment):
        """Runs `code` in another process on this bench."""
        prelude = (
            "import torch, lora_mcts\n"
            "from lora_mcts.native import toolchain\n"
            "from lora_mcts.tuning import measure\n"
            f"toolchain.gpu_of = lambda device: toolchain.{stand_in_gpu(None)!r}\n"
            "measure.race = lambda *_: [2.0, 1.0]\n"
        )
        return start_python("-c", prelude + code, **environment)


def start_python(*arguments, **environment):
    package = str(Path(lora_mcts.__file__).parents[1])
    path = os.pathsep.join(filter(None, [package, os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def take_layouts(runs):
    """Of the tuned kernels, or "up" for float32 adapters', since this was last asked."""
    names = [getattr(run, "layout", run) for run in runs]
    runs.clear()
    return [name for name in names if name in ("linear", "transposed", "up")]


class _Watched:
    def __init__(self, kernel, shape, runs):
        self.kernel, self.shape, self.runs = kernel, shape, runs
        self.unmet = kernel.unmet

    def __getattr__(self, name):
        self.runs.append(self.shape or name)
        return getattr(self.kernel, name)


class _Joined:
    """The kernels of a direction. C++ calls them, so this logs what it has been given."""

    def __init__(self, join, main, others, runs):
        self.joined = join(*(each and each.kernel for each in (main, *others)))
        self.main, self.runs = [main.shape] if main else ["up"] * bool(others[-1]), runs


class _Forward(_Joined):
    def run(self, *arguments):
        self.runs += self.main
        return self.joined.run(*arguments)

    def output(self, backward, *arguments):
        def log(gradients, _):
            if gradients[0] is not None and not torch.is_grad_enabled():
                self.runs += backward.main

        self.runs += self.main
        y = self.joined.output(backward and backward.joined, *arguments)
        if backward:
            y.grad_fn.register_hook(log)
        return y


class _Backward(_Joined):
    def run(self, dy, weight, *arguments):
        self.runs += [] if weight is None else self.main
        return self.joined.run(dy, weight, *arguments)


def watch_kernels(monkeypatch, runs):
    def watch_direction(name, watcher):
        join = getattr(host, name)
        monkeypatch.setattr(host, name, lambda main, *others: watcher(join, main, others, runs))

    watch_direction("join_forward", _Forward)
    watch_direction("join_backward", _Backward)
    load, load_adapter = host.load_kernel, host.load_adapter_kernel

    def watched(path, shape, **how):
        return _Watched(load(path, shape, **how), shape, runs)

    monkeypatch.setattr(host, "load_kernel", watched)
    monkeypatch.setattr(
        host, "load_adapter_kernel", lambda *given: _Watched(load_adapter(*given), None, runs)
    )


def provide_host(builds, root, monkeypatch):
    """Makes `root` the cache folder, with a host from `builds`: compiling one takes a minute."""
    monkeypatch.setenv("LORA_MCTS_CACHE", str(builds))
    host.module()
    hosts = list(store.root().glob("host-*"))
    monkeypatch.setenv("LORA_MCTS_CACHE", str(root))
    for folder in hosts:
        shutil.copytree(folder, store.root() / folder.name)
    kernels.forget()


@pytest.fixture
def bench(tmp_path, monkeypatch, pytestconfig):
    bench = Bench(tmp_path)
    builds = pytestconfig.cache.mkdir("layer-builds")
    provide_host(builds, bench.cache, monkeypatch)

    cli = tmp_path / "mcts_cli"
    cli.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{HERE / "layers_cli.py"}" "$@"\n')
    cli.chmod(0o755)
    monkeypatch.setenv("LORA_MCTS_CLI", str(cli))
    monkeypatch.setenv("STAND_IN_LOG", str(bench.log))
    monkeypatch.setattr(toolchain, "gpu_of", stand_in_gpu)
    monkeypatch.setattr(measure, "race", second_wins)
    watch_kernels(monkeypatch, bench.runs)

    compile_plan = toolchain.compile_plan

    def compile_once(source, device):
        kept = builds / cache.digest((source.read_text(), toolchain.fingerprint()))
        if not kept.exists():
            shutil.copy(compile_plan(source, device), kept)
        return Path(shutil.copy(kept, source.with_suffix(".so")))

    monkeypatch.setattr(toolchain, "compile_plan", compile_once)
    torch.manual_seed(0)
    yield bench
    kernels.forget()
    torch.compiler.reset()


@pytest.fixture
def real_cli():
    try:
        installation.plain_cli_path()
    except UserError as error:
        pytest.skip(str(error))


def operands(dtype=torch.float32, *, leading=(2, TOKENS // 2), rank=RANK, bias=False):
    """The arguments of lora_linear. All take gradients."""
    x = torch.randn(*leading, IN)
    drawn = (x, *measure.draw_weights(IN, OUT, rank, SCALE, x.device), torch.randn(OUT))
    *matrices, offsets = (each.to(dtype).requires_grad_() for each in drawn)
    return [*matrices, SCALE, offsets if bias else None]


def formula(x, weight, lora_a, lora_b, scale, bias):
    return nn.functional.linear(x, weight, bias) + x @ lora_a.t() @ lora_b.t() * scale


def peft_model(base=None, dtype=torch.float32, **config):
    """Two layers of one shape and one of another, with adapters that are not zero."""
    base = base or nn.Sequential(
        *(nn.Linear(IN, IN, bias=False), nn.Tanh(), nn.Linear(IN, IN, bias=False)),
        nn.Linear(IN, OUT, bias=False),
    )
    names = [name for name, each in base.named_children() if list(each.parameters())]
    config = {"r": RANK, "lora_alpha": SCALE * RANK, "target_modules": names} | config
    model = peft.get_peft_model(base.to(dtype), peft.LoraConfig(**config))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(parameter, std=0.05)
    return model


def with_our_mask(model):
    """Has PEFT's layers drop what swapped ones would, where kernels make the mask."""
    for layer in model.modules():
        drops = layer.lora_dropout.default if hasattr(layer, "lora_dropout") else None
        if threshold := dropout.threshold_of(getattr(drops, "p", 0)):
            layer.lora_dropout.default = dropout.Dropout(threshold).train(layer.training)
    return model


def outputs_and_gradients(model, x, autocast=None, dy=None):
    """With the same dropout, and the same gradient from above, for any model in any dtype."""
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = model(x)
    dy = (torch.randn(y.shape).bfloat16().half() if dy is None else dy).to(y)
    leaves = [x, *(each for each in model.parameters() if each.requires_grad)]
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def error_ratios(ours, theirs, x, autocast=None, dy=None, rows=slice(None)):
    """For the output and each gradient: our error against float64, over theirs.

    Of the output and of x's gradient, only `rows` count.
    """

    def results(model, *given):
        y, dx, *rest = outputs_and_gradients(model, *given, dy)
        return y[rows], dx[rows], *rest

    exact = results(copy.deepcopy(theirs).double(), x.double(), None)
    found = [results(model, x, autocast) for model in (ours, theirs)]
    assert [each.dtype for each in found[0]] == [each.dtype for each in found[1]]
    return list(map(measure.error_ratio, *found, exact))
