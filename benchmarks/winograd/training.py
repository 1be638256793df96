"""Forward and both backward passes through autograd: `slicewright.torch.Conv2d` against `nn.Conv2d`."""

import statistics
import time
from collections.abc import Callable

import torch
from rich.table import Table
from torch import nn

from slicewright.torch import Conv2d
from winograd.layers import RESNET, RESNET18_COUNTS, Size, name

FORMATS = {"NCHW": torch.contiguous_format, "channels last": torch.channels_last}


def _step(kind: type[nn.Conv2d], size: Size, batch: int, layout: torch.memory_format) -> Callable[[], tuple]:
    torch.manual_seed(0)
    conv = kind(size[0], size[1], 3, padding=1, bias=False).to(memory_format=layout)
    x, gradient = (torch.randn(batch, c, size[2], size[2]).contiguous(memory_format=layout) for c in size[:2])
    x.requires_grad_()
    return lambda: (y := conv(x), *torch.autograd.grad(y, (x, conv.weight), gradient))


def _seconds(step: Callable[[], tuple]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(batch: int, rounds: int) -> Table:
    table = Table("layout", "layer", "PyTorch ms", "ours ms", "speed-up", "difference / peak", box=None)
    for label, layout in FORMATS.items():
        totals = [0.0, 0.0]
        for size, count in zip(RESNET, RESNET18_COUNTS, strict=True):
            steps = [_step(kind, size, batch, layout) for kind in (nn.Conv2d, Conv2d)]
            pairs = zip(steps[0](), steps[1](), strict=True)
            difference = max(((a - b).abs().max() / a.abs().max()).item() for a, b in pairs)
            times = [[_seconds(step) for step in steps] for _ in range(rounds)]
            medians = [statistics.median(column) for column in zip(*times, strict=True)]
            totals = [total + count * median for total, median in zip(totals, medians, strict=True)]
            table.add_row(label, name(size), *_cells(medians), f"{difference:.0e}")
        table.add_row(label, f"all {sum(RESNET18_COUNTS)} layers", *_cells(totals))
    return table


def _cells(seconds: list[float]) -> list[str]:
    return [*(f"{1e3 * value:.1f}" for value in seconds), f"{seconds[0] / seconds[1]:.2f}"]
