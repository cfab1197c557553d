"""Under PyTorch, a call's scratch memory is PyTorch's."""

import contextlib

import torch

import evt
from oracle import BF16, assert_rounded, exact, f64


def _unaligned(rows: int) -> torch.Tensor:
    """Such a matrix is repacked into the workspace."""
    return exact("cuda", BF16, rows, 1023)


def test_pytorch_counts_it_and_gets_it_back(gpu: str) -> None:
    a, b = _unaligned(64), _unaligned(32768)
    out = evt.scaled_acc(a, b)
    held = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    evt.scaled_acc(a, b, out=out)
    assert torch.cuda.max_memory_allocated() >= held + b.nbytes
    assert torch.cuda.memory_allocated() == held
    assert_rounded(out, f64(a) @ f64(b).T)


def test_a_call_runs_when_pytorch_has_cached_all_memory(gpu: str) -> None:
    a, b = _unaligned(64).half(), _unaligned(32768).half()
    filler = []
    for size in (1 << shift for shift in range(36, 18, -1)):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                filler.append(torch.empty(size, dtype=torch.uint8, device=gpu))
    filler.clear()
    try:
        found, amax = evt.scaled_lin_comb_per_col_bias_elt_act_amax_aux(
            a, b, activation="silu", amax_d=True
        )
    finally:
        torch.cuda.empty_cache()
    expected = torch.nn.functional.silu(f64(a) @ f64(b).T)
    assert_rounded(found, expected, 3e-3)
    assert_rounded(amax, expected.abs().max(), 3e-3)


def test_graphs_share_their_pools_workspace(gpu: str) -> None:
    a, b = _unaligned(64), _unaligned(8192)
    out, pool, graphs = evt.scaled_acc(a, b), torch.cuda.graph_pool_handle(), []
    for count in range(20):
        if count == 2:
            free = torch.cuda.mem_get_info()[0]
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool):
            evt.scaled_acc(a, b, out=out)
    assert free - torch.cuda.mem_get_info()[0] < 4 * b.nbytes
    a.neg_()
    graphs[7].replay()
    assert_rounded(out, f64(a) @ f64(b).T)
