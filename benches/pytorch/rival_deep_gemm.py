"""DeepGEMM's calls. It chooses its own tiles, and compiles a kernel for each N and K."""

from collections.abc import Callable
from functools import partial

import deep_gemm
from torch import Tensor

import layouts
from contest import Contender, unchanged
from problems import BF16, Inputs


def _dense(x: Inputs, d: Tensor) -> None:
    deep_gemm.fp8_gemm_nt((x.a, x.scale_a), (x.b, x.scale_b), d, compiled_dims="nk")


def _grouped(x: Inputs, d: Tensor) -> None:
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
        (x.a, x.scale_a), (x.b, x.scale_b), d, x.operands["group_of_row"]
    )


def _masked(x: Inputs, d: Tensor) -> None:
    mean_rows = len(x.operands["places"]) // len(x.b)
    deep_gemm.fp8_m_grouped_gemm_nt_masked(
        (x.a, x.scale_a), (x.b, x.scale_b), d, x.operands["valid_rows"], mean_rows
    )


def _call(kernel: Callable[[Inputs, Tensor], None], dependent_launch: bool, x: Inputs) -> Tensor:
    d = x.a.new_empty(*x.a.shape[:-1], x.b.shape[-2], dtype=BF16)
    deep_gemm.set_pdl(dependent_launch)
    kernel(x, d)
    return d


def variants(form: str) -> dict[str, Contender]:
    """`form` is dense, grouped or masked."""
    kernel, arrange = {
        "dense": (_dense, layouts.with_aligned_scales),
        "grouped": (_grouped, layouts.padded),
        "masked": (_masked, layouts.masked),
    }[form]
    restore = unchanged if form == "dense" else layouts.without_padding
    return {
        name: Contender(partial(_call, kernel, dependent_launch), arrange, restore)
        for name, dependent_launch in (("default", False), ("dependent launch", True))
    }
