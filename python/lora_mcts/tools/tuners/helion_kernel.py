"""A region as a Helion kernel, written as Helion's own examples of a matmul are."""

from lora_mcts.regions.region import PRODUCT, Region


def source_of(region: Region, seconds: float) -> str:
    """Of a module, whose `kernel` takes the region's inputs. Helion reads a kernel's own text."""
    lead = ["item"] * region.batched
    tile = ", ".join([*lead, "rows", "cols"])

    def element(name: str, rows: str, cols: str) -> str:
        return f"{name}[{', '.join([*lead, rows, cols])}]"

    epilogue = [
        f"e{i} = {element(f'extra{i}', 'rows' if rows else ':', 'cols' if cols else ':')}.float()"
        for i, (rows, cols) in enumerate(region.extras)
    ]
    epilogue.append(f"{PRODUCT} = sums{' + e0' * region.has_bias}")
    for i, (target, operands, _) in enumerate(region.epilogue):
        name = target.overloadpacket.__name__
        epilogue.append(f"v{i} = torch.{name}({', '.join(map(str, operands))})")
    result = epilogue[-1].split()[0]

    extras = "".join(f", extra{i}" for i in range(len(region.extras)))
    # Plain TF32 has hundreds of times the error.
    precision = "tf32x3" if region.precision == "fp32" else "tf32"
    multiply = "baddbmm" if region.batched else "addmm"
    a, b = element("a", "rows", "terms"), element("b", "terms", "cols")
    lines = "\n        ".join(epilogue)
    return f"""\
import helion
import helion.language as hl
import torch


@helion.kernel(
    static_shapes=True, dot_precision="{precision}", autotune_budget_seconds={seconds:.0f}
)
def kernel(a, b{extras}):
    y = torch.empty([*a.shape[:-1], b.size(-1)], dtype=a.dtype, device=a.device)
    for {tile} in hl.tile(y.size()):
        sums = hl.zeros([{tile}], dtype=torch.float32)
        for terms in hl.tile(a.size(-1)):
            sums = torch.{multiply}(sums, {a}, {b})
        {lines}
        y[{tile}] = {result}.to(y.dtype)
    return y
"""
