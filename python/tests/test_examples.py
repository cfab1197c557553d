"""The examples, and the code in the manual, run as a user would run them."""

import importlib.util
import io
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest

from oracle import BF16, ROOT, assert_rounded, f64, normal

EXAMPLES = ROOT / "examples/pytorch"


def _python(*arguments: str | Path) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_two_gloo_ranks_agree_with_one() -> None:
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    output = _python(
        *torchrun, "--nproc-per-node=2", EXAMPLES / "tensor_parallel.py", "--device=cpu"
    )
    assert "2 ranks agree with one" in output


def test_adamw_follows_pytorchs(capsys: pytest.CaptureFixture[str]) -> None:
    runpy.run_path(str(EXAMPLES / "adamw.py"), run_name="__main__")
    assert "the weights moved by -0.105" in capsys.readouterr().out


@pytest.mark.downloads
@pytest.mark.parametrize("model", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_keeps_its_perplexity(model: str, tmp_path: Path) -> None:
    layer = tmp_path / "layer.safetensors"
    output = _python(EXAMPLES / "perplexity.py", model, "--tokens=128", "--save-layer", layer)
    assert re.findall(r"^(\w+) .*%$", output, re.MULTILINE) == ["bf16", "fp8"]
    # A short text hides small errors, and one layer's results do not.
    assert _python(EXAMPLES / "one_layer.py", layer).count("worst") == 2


def _refusal(script: str, *arguments: str | Path) -> str:
    """Runs an example in this process, which has imported what it needs."""
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as errors:
        patch.syspath_prepend(EXAMPLES)
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        with pytest.raises(SystemExit, match="2"):
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return errors.getvalue()


def test_a_file_that_cannot_be_read_is_named(tmp_path: Path) -> None:
    missing, binary = tmp_path / "missing", tmp_path / "binary"
    binary.write_bytes(b"\xff\x00")
    for file in (missing, binary, tmp_path):
        assert f"cannot read {file}" in _refusal("perplexity.py", tmp_path, "--text", file)
        assert f"cannot read {file}" in _refusal("one_layer.py", file)
    assert "cannot load the model" in _refusal("perplexity.py", tmp_path)
    assert "no folder" in _refusal("perplexity.py", tmp_path, "--save-layer", missing / "layer")


@pytest.mark.downloads
def test_a_byte_order_mark_is_not_text(tmp_path: Path) -> None:
    (tmp_path / "text").write_text("Hello world", encoding="utf-8-sig")
    refusal = _refusal("perplexity.py", "openai-community/gpt2", "--text", tmp_path / "text")
    assert "at least three tokens" in refusal


@pytest.mark.skipif(not importlib.util.find_spec("softcap"), reason="softcap is not installed")
def test_a_crate_of_ones_own_is_a_module(device: str) -> None:
    import softcap

    a, b = normal(device, BF16, 9, 32), normal(device, BF16, 40, 32)
    logits, log_sum_exp = softcap.capped_logits(a, b, cap=5, log_sum_exp=True)
    expected = 5 * (f64(a) @ f64(b).T / 5).tanh()
    assert_rounded(logits, expected, 3e-3)
    assert_rounded(log_sum_exp, expected.logsumexp(1), 3e-3)
    assert "cap: No logit's magnitude exceeds it." in softcap.capped_logits.__doc__


PAGES = {
    str(file.relative_to(ROOT)): file.read_text()
    for file in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_manuals_code_runs(page: str, tmp_path: Path) -> None:
    blocks = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    (tmp_path / "manual.py").write_text("".join(blocks))
    _python(tmp_path / "manual.py")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```rust" in text])
def test_the_manuals_rust_is_a_doctest(page: str) -> None:
    assert f'include_str!("../{page}")' in (ROOT / "src/lib.rs").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_the_manuals_links_lead_somewhere(page: str) -> None:
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", PAGES[page]):
        file = (ROOT / page).parent / path if path else ROOT / page
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], path
