"""Every test that takes `device` runs on the CPU back end and on a GPU."""

import os

import pytest
import torch


@pytest.fixture
def gpu() -> str:
    if not (torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)):
        if os.environ.get("EVT_REQUIRE_GPU") == "1":
            pytest.fail("EVT_REQUIRE_GPU=1, but PyTorch sees no GPU from Ampere on")
        pytest.skip("PyTorch sees no GPU from Ampere on")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    name: str = request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"
    return name


@pytest.fixture(params=["few", "many"])
def few_or_many_tokens(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """A patched layer divides its norms between products only for many."""
    if request.param == "many":
        monkeypatch.setattr("evt._patch.layer.FEW_TOKENS", 0)


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)
