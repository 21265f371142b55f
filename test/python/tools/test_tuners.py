"""The race against other tuners, as far as it goes without a GPU or Helion."""

import dataclasses
import itertools
import runpy
import sys
import types

import pytest
import torch

from lora_mcts.regions.region import FAMILIES
from lora_mcts.tools.generator import compose
from lora_mcts.tools.tuners import helion_kernel, race


@pytest.fixture(scope="module")
def regions():
    return list(itertools.islice(compose.regions(0), 14))


def test_the_kernel_for_helion_computes_the_region(regions, tmp_path, monkeypatch):
    def tile(sizes, **_):
        return [slice(sizes) if isinstance(sizes, int) else [slice(size) for size in sizes]]

    def zeros(tiles, dtype):
        return torch.zeros([each.stop for each in tiles], dtype=dtype)

    language = types.SimpleNamespace(tile=tile, zeros=zeros)
    helion = types.SimpleNamespace(kernel=lambda **_: lambda function: function, language=language)
    monkeypatch.setitem(sys.modules, "helion", helion)
    monkeypatch.setitem(sys.modules, "helion.language", language)
    served = [region for region in regions if not region.reduction]
    assert {(each.batched, each.has_bias) for each in served} >= {(True, False), (False, True)}
    for region in served:
        small = dataclasses.replace(region, sizes=(5, 6, 7, 2), dtype=torch.float32)
        (tmp_path / "kernel.py").write_text(helion_kernel.source_of(small, 30))
        inputs = small.draw(small.sizes, FAMILIES[0])
        found = runpy.run_path(str(tmp_path / "kernel.py"))["kernel"](*inputs)
        torch.testing.assert_close(found, small.by_pytorch(inputs), equal_nan=True)


def test_a_file_is_found_among_its_seeds_problems_or_refused(
    regions, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(race, "_MOST_DRAWS", len(regions))
    path = tmp_path / "problem.ir"
    path.write_text(compose.text_of(regions[1]), encoding="utf-8-sig", newline="\r\n")
    assert race.region_of(path, 0) == regions[1]
    assert race.main([str(path), "--seed=1"]) == 2
    assert "none of the first 14 problems of --seed 1" in capsys.readouterr().err

    reduced = next(region for region in regions if region.reduction)
    path.write_text(compose.text_of(reduced), encoding="utf-8")
    assert race.main([str(path)]) == 2
    assert "ends in a reduction" in capsys.readouterr().err
