"""Writes the entries of a `layers-v1` cache. layers_v1/ has the heads of such entries' plans."""

import dataclasses
import hashlib
import json
from pathlib import Path

from lora_mcts.native import installation, toolchain

HEADS = Path(__file__).with_name("layers_v1")


def head(arch, precision, layout):
    """The plans in fp32 and tf32 serve either layout, and those in bf16 serve fp16 too."""
    name = precision if precision.endswith("32") else f"bf16-{layout}"
    return (HEADS / f"sm_{arch}-{name}.txt").read_text()


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:20]


@dataclasses.dataclass
class OldCache:
    device: object

    @property
    def folder(self):
        return installation.cache_root() / "layers-v1"

    def add(self, name, tokens, source):
        """With a record that nothing could beat, and a library that nothing could load."""
        entry = self.folder / f"{toolchain.gpu_label(self.device)}-{'0' * 20}" / name / str(tokens)
        library = entry / _digest(b"old") / "plan.so"
        library.parent.mkdir(parents=True)
        library.write_bytes(b"old")
        (entry / "plan.cu").write_text(source)
        fields = {
            "name": name,
            "library": str(library.relative_to(entry)),
            "tokens": tokens,
            "speedup": 99.0,
            "error_ratio": 0.0,
            "least_tokens": 33,
            "rejection": "",
        }
        record = {"fields": fields, "digest": _digest(repr(fields).encode())}
        (entry / "kernel.json").write_text(json.dumps(record, indent=1))
        return entry

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
