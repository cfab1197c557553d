"""Measures every figure of docs/results on one card, and writes its tables and charts.

Each part becomes PART.md and PART.svg. One that is already there is kept, so a run can go on later.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import records

_GROUPED = "128,56,128,128,3,1,128 64,28,256,256,3,1,32 32,14,1024,1024,3,1,64 64,28,256,256,3,1,8"
#: Each holds some gigabytes of the card's memory.
_COMPILERS = min(os.cpu_count() or 1, 16)
#: A program of this folder, or `suite` for `cargo bench`, and its arguments. `{}` is the part's
#: path, without a suffix. A part that does not give that as its `--out` prints its tables.
PARTS = {
    "products": "suite --out {}",
    "tuning": "suite plain-bf16,wgrad-bf16,flagship-e4m3-fast,block-scaled --held-out --out {}",
    "launches": "suite plain-bf16,rowwise-bias-,flagship-e4m3-fast --host-cost --out {}",
    "pytorch": "run.py torch- unfused- twin- --out {}",
    "epilogues": "run.py new- --max-autotune --out {}",
    "rivals": "run.py deepgemm- quack- --out {}",
    "models": "whole_models.py",
    "training": "training_steps.py",
    "training-32-layers": "training_steps.py model --layers 32",
    "convergence": "convergence.py {}.svg",
    "memory-bound": "memory_bound.py",
    "exact": "exact.py",
    "convolution": "convolutions.py",
    "convolution-nchw": "convolutions.py --nchw",
    "convolution-groups": f"convolutions.py {_GROUPED}",
    "resnet": "resnet.py",
    "first-calls": "run.py --first-call",
    "eager-calls": "run.py --host-cost",
}


def _run(command: list[str], **variables: str) -> str:
    variables = {**os.environ, "EVT_REQUIRE_GPU": "1", **variables}
    return subprocess.check_output(command, env=variables, text=True)


def measure(part: str, options: argparse.Namespace, scratch: Path) -> None:
    """Leaves the part's files in `scratch`."""
    (program, *words), stem, rows = PARTS[part].split(), scratch / part, scratch / "rows"
    arguments = [word.format(stem) for word in words]
    arguments += shlex.split(options.resnet) if part == "resnet" else []
    suite, python = (
        shlex.split(options.suite),
        [sys.executable, str(Path(__file__).parent / program)],
    )
    if program == "run.py" and "--out" in words:
        _run([*python, *arguments, f"--precompile={_COMPILERS}"])
    command = suite if program == "suite" else python
    printed = _run([*command, *arguments], **{records.VARIABLE: str(rows)})

    data, page = stem.with_suffix(".json"), stem.with_suffix(".md")
    if rows.exists():
        data.write_text(json.dumps([json.loads(line) for line in rows.read_text().splitlines()]))
    if program != "suite" and data.exists():
        _run([*suite, "--from", str(data), "--out", str(stem)])
    body = page.read_text().removeprefix("# Benchmark results") if "--out" in words else printed
    shown = PARTS[part].replace("suite", "cargo bench --").format(part)
    chart = f"![The chart]({part}.svg)\n\n" * stem.with_suffix(".svg").exists()
    heading = f"# {part}\n\nOn an {torch.cuda.get_device_name()}, by `{shown}`."
    page.write_text(f"{heading}\n\n{chart}{body.strip()}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("target/bench/figures"), help="a folder")
    parser.add_argument("--suite", default="cargo bench --", help="or 'bundle/run bench'")
    parser.add_argument("--resnet", default="", help="resnet.py's arguments, such as photographs")
    options, failed = parser.parse_args(), []
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"there is no part {unknown[0]!r}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    options.out.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        if (options.out / f"{part}.md").exists():
            continue
        print(part, flush=True)
        with tempfile.TemporaryDirectory(dir=options.out) as scratch:
            try:
                measure(part, options, Path(scratch))
            except subprocess.CalledProcessError as error:
                print(error.output, file=sys.stderr)
                failed.append(part)
                continue
            for file in Path(scratch).glob(f"{part}.*"):
                file.replace(options.out / file.name)
    sys.exit(f"these parts failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
