"""Plans, tuning and compiling ahead of time."""

import json
import os
import re

import pytest
import torch

import evt
from oracle import BF16, E4M3, assert_rounded, assert_same_bits, exact, f64


@evt.epilogue
def doubled(acc):
    return 2 * acc


@pytest.fixture
def tuning_file(tmp_path):
    evt.use_tuning(tmp_path / "tuning.json")
    yield tmp_path / "tuning.json"
    evt.use_tuning(None)


def test_explain_gives_a_line_for_each_launch_and_writes_nothing(device):
    a, out = exact(device, BF16, 64, 64), torch.zeros(64, 64, dtype=BF16, device=device)
    for _ in range(2):
        doubled(a, a, out=out.clone())
    plans = evt.explain(
        lambda: (doubled(a, a, out=out), evt.scaled_acc(a[:, 1:], a[:, 1:]))
    ).splitlines()
    assert [("on the CPU" if device == "cpu" else "stages") in plan for plan in plans] == [True] * 2
    assert device == "cpu" or "repack" in plans[1]
    assert not out.any()
    with pytest.raises(ValueError, match="explain saw no launch"):
        evt.explain(doubled, a.to("meta"), a.to("meta"))


def test_tuning_makes_the_call(device, tuning_file):
    a, b, c = (exact(device, BF16, 64, 64) for _ in range(3))
    expected = f64(a) @ f64(b).T + f64(c)
    assert_rounded(evt.tune(evt.linear_combination, a, b, c=c, beta=1.0, out=c), expected)
    assert tuning_file.exists() == (device != "cpu")


def test_a_tuning_file_is_needed_and_checked(tmp_path):
    with pytest.raises(RuntimeError, match=r"call evt.use_tuning"):
        evt.tune(print)
    (tmp_path / "newer.json").write_text('{"version": 99}')
    with pytest.raises(RuntimeError, match="cannot use the tuning file"):
        evt.use_tuning(tmp_path / "newer.json")


@pytest.mark.parametrize(
    ("function", "kernel"),
    [(doubled, "DOUBLED_KERNEL_DoubledEpilogue"), (evt.scaled_acc, "Prebuilt_ScaledAcc_bf16")],
)
def test_calls_follow_the_file(gpu, tuning_file, function, kernel):
    a = exact(gpu, BF16, 512, 256)
    expected = evt.tune(function, a, a)
    saved = json.loads(tuning_file.read_text())
    (kernels,) = saved["choices"].values()
    (choice,) = kernels[f"{kernel}_in_bf16_bf16"].values()
    tuned = evt.explain(function, a, a)
    if "multistage" in tuned:
        others = {"ms128x128": "multistage 128x128", "ms64x128": "multistage 64x128"}
    else:
        others = {"co256x128": "cooperative 256x128", "pp128x128": "ping-pong 128x128"}
    # The tuner may have chosen either.
    choice["config"], plan = next(each for each in others.items() if each[1] not in tuned)
    tuning_file.write_text(json.dumps(saved))
    assert evt.explain(function, a, a) == tuned
    evt.use_tuning(tuning_file)
    assert plan in evt.explain(function, a, a)
    assert_same_bits(function(a, a), expected)


def test_a_prebuilt_line_gets_the_tile_that_it_lacks(gpu):
    a, b = exact(gpu, E4M3, 16, 4096), exact(gpu, E4M3, 4096, 4096)

    def tile(dtype):
        return re.search(r"\d+x\d+", evt.explain(evt.rowwise_scaled, a, b, out_dtype=dtype))[0]

    assert tile(torch.float16) == tile(BF16)
    assert_rounded(evt.rowwise_scaled(a, b, out_dtype=torch.float16), f64(a) @ f64(b).T)


def test_precompile_leaves_nothing_to_compile(device, monkeypatch, tmp_path):
    monkeypatch.setenv("EVT_CACHE_DIR", str(tmp_path))
    # Given arrays on the CPU, it compiles for the GPUs that a build would serve.
    if card := os.environ.get("EVT_CARD"):
        monkeypatch.setenv("EVT_ARCH", card.partition(":")[0])

    # Its span leaves it one tile.
    @evt.epilogue
    def quantised(acc):
        return evt.block_quantize(acc * len(device), E4M3, 256)

    a = exact("cpu", BF16, 256, 64)
    evt.precompile(quantised, a, a)
    files = set(tmp_path.rglob("*/*"))
    assert len(files) == 3, "the description, the tile and the service kernel"
    for rows in (1, 256) * (device != "cpu"):
        q, scales = quantised(a[:rows].to(device), a.to(device))
        assert_rounded(q, 4 * f64(a[:rows]) @ f64(a).T / f64(scales))
    assert set(tmp_path.rglob("*/*")) == files
