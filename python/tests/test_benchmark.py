"""The benchmark's contenders and its check, at small sizes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

import convergence
import evt
import host_cost
import layouts
import training_steps
import whole_models
from cases import CASES
from contest import Case, Contender
from measure import OURS, enter
from oracle import ROOT
from problems import Inputs, Shape, check

_BY_NAME = {case.name: case for case in CASES}


def _inputs(case: Case, device: str) -> Inputs:
    shape = Shape.parse("4x32x256x256-uneven" if case.shapes[0].groups else "47x256x256")
    return case.inputs(shape, device)


def _outputs(contender: Contender, x: Inputs) -> Any:
    x = contender.arrange(x)
    return contender.restore(contender.call(x), x)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_check_passes_evt_and_fails_a_wrong_result(device: str, case: Case) -> None:
    x = _inputs(case, device)
    (rows, product), outputs = case.product(x), _outputs(case.ours, x)
    check(outputs, rows, case.formula(product, x))
    with pytest.raises(AssertionError):
        check(outputs, rows, case.formula(product.roll(1, 1), x))


@pytest.mark.parametrize(
    "name", [name for name in _BY_NAME if re.search("unfused|one-row|twin", name)]
)
def test_peers_that_run_anywhere_compute_the_formula(device: str, name: str) -> None:
    case = _BY_NAME[name]
    x = _inputs(case, device)
    rows, product = case.product(x)
    for peer in case.peers:
        for variant, contender in peer.variants().items():
            if variant != "compiled":
                check(_outputs(contender, x), rows, case.formula(product, x))


def test_the_hosts_cost_is_measured_for_every_fusion() -> None:
    calls = dict(host_cost.calls("cpu"))
    assert set(evt._native.__all__) <= set(calls)
    assert all(call() is not None for call in calls.values())


def test_padding_starts_each_group_on_a_tile() -> None:
    x = Inputs.random(Shape.parse("3x50x128x128"), "block", "cpu")
    padded = layouts.padded(x._replace(offs=torch.tensor([130, 130, 150], dtype=torch.int32)))
    expected = [0] * 130 + [-1] * 126 + [2] * 20 + [-1] * 108
    assert padded.operands["group_of_row"].tolist() == expected
    assert torch.equal(layouts.without_padding(padded.a.float(), padded), x.a.float())
    assert torch.equal(layouts.without_padding(padded.scale_a, padded), x.scale_a)


@pytest.mark.parametrize(
    ("name", "module", "requirement"),
    [
        ("deepgemm-dense-e4m3", "deep_gemm", "sgl-deep-gemm"),
        ("quack-plain-bf16", "quack", "quack-kernels"),
    ],
)
def test_a_missing_rival_is_omitted_with_its_requirement(
    monkeypatch: pytest.MonkeyPatch, name: str, module: str, requirement: str
) -> None:
    monkeypatch.setitem(sys.modules, module, None)
    entries, (omission,) = enter(_BY_NAME[name], max_autotune=False)
    assert list(entries) == [(OURS, "default")]
    assert f"pip install {requirement}" in omission["reason"] and not omission["our_fault"]


def test_a_run_writes_a_row_for_each_case(gpu: str, tmp_path: Path) -> None:
    options = ["rowwise", "grouped-bf16", "--shapes", "256x256x512", "4x64x256x256-uneven"]
    command = [sys.executable, str(ROOT / "benches/pytorch/run.py"), *options, "--rounds=1"]
    subprocess.run([*command, f"--out={tmp_path}/rows"], check=True)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert len(rows) == 3 and all(row["ours"] and row["peers"] for row in rows)


_JOBS = """
import functools, time, timing, torch

def job(name, seconds):
    torch.cuda.synchronize = lambda: None
    time.sleep(seconds)
    assert name != "broken"
    return lambda: print(name)

if __name__ == "__main__":
    jobs = ("slow", 0.5), ("broken", 0), ("quick", 0)
    timing.in_turn([functools.partial(job, *each) for each in jobs])
"""


def test_jobs_report_in_order_and_a_broken_one_fails_the_run(tmp_path: Path) -> None:
    (tmp_path / "jobs.py").write_text(_JOBS)
    variables = os.environ | {"PYTHONPATH": str(ROOT / "benches/pytorch")}
    command = [sys.executable, str(tmp_path / "jobs.py")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.stdout.split(), done.returncode) == (["slow", "quick"], 1)


@pytest.mark.parametrize("case", ["bf16", "int4", "eager", "backend-llama", "backend-mlp-256"])
@torch.no_grad()
def test_whole_models_agree_with_their_peers(case: str) -> None:
    sizes, step = whole_models.Sizes(64, 128, 4, 2), whole_models.Step(2, 1, 4)
    calls = whole_models.contenders(case, sizes, step, "cpu", lambda model, **_: model)
    whole_models.check(case, calls)
    with pytest.raises(AssertionError):
        whole_models.check(case, calls | {"wrong": lambda: calls["evt"]().roll(1, -1)})


def test_a_training_step_agrees_with_its_peer(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch, "compile", lambda model: model)
    calls = training_steps.steps("mlp-bf16", training_steps.Sizes(64, 128, 4, 9, 1, 2, 8), "cpu")
    training_steps.check("mlp-bf16", calls)
    with pytest.raises(AssertionError):
        training_steps.check("mlp-bf16", calls | {"wrong": lambda: [-x for x in calls["evt"]()]})


def test_a_small_llama_follows_pytorchs_loss(device: str) -> None:
    runs = (convergence.STOCK, "evt, fp8 delayed")
    theirs, ours = (torch.tensor(convergence.train(run, 12, device, 64, 16)) for run in runs)
    assert ours[-1] < ours[0] - 0.5
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0.03)
