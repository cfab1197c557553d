"""Times evt beside PyTorch's own calls, DeepGEMM and QuACK.

A ratio is the peer's time over evt's.
`cargo bench -- --from PATH.json` makes tables and a chart of the results.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch

import first_call
import host_cost
from cases import CASES
from contest import Case
from measure import measure
from precompile import precompile
from problems import Shape


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> tuple[argparse.Namespace, list[tuple[Case, Shape]]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="run only cases whose names hold one of these")
    parser.add_argument(
        "--shapes",
        type=Shape.parse,
        nargs="+",
        metavar="SHAPE",
        help="in place of each case's own: MxNxK, or for grouped cases GxMxNxK or GxMxNxK-uneven",
    )
    parser.add_argument("--rounds", type=positive, default=15, help="timed rounds (15)")
    parser.add_argument("--turn-ms", type=positive, default=3, help="a contender's part in one (3)")
    parser.add_argument("--max-autotune", action="store_true", help="add that slow peer")
    parser.add_argument("--host-cost", action="store_true", help="only time calls on the host")
    parser.add_argument("--first-call", action="store_true", help="only time compiling on demand")
    parser.add_argument(
        "--precompile", type=positive, metavar="JOBS", help="only fill the kernels' caches"
    )
    parser.add_argument("--list", action="store_true", help="print what would run")
    parser.add_argument(
        "--out", type=Path, default=Path("target/bench/pytorch"), help="write OUT.json"
    )
    options = parser.parse_args()
    has_own_cases = options.host_cost + options.first_call
    if has_own_cases > 1 or (
        has_own_cases and (options.cases or options.shapes or options.max_autotune)
    ):
        parser.error("--host-cost and --first-call each have their own cases and shapes")
    for word in options.cases:
        if not any(word in case.name for case in CASES):
            parser.error(f"no case is named like {word!r}; --list shows them")
    work = [
        (case, shape)
        for case in CASES
        if not options.cases or any(word in case.name for word in options.cases)
        for shape in options.shapes or case.shapes
        if bool(shape.groups) == bool(case.shapes[0].groups)
    ]
    if not work:
        parser.error("none of these shapes is for one of these cases")
    return options, work


def progress(row: dict[str, Any], shape: Shape) -> str:
    ours = row["ours"]["median_us"] if row["ours"] else float("nan")
    words = [f"{row['case']:<29}{shape!s:<25}{ours:9.1f} us"]
    for name, best in row["peers"].items():
        variant = "" if best["variant"] == "default" else f" ({best['variant']})"
        words.append(f"{best['median_us'] / ours:.2f} {name}{variant}")
    return "  ".join(words + [f"[{x['who']}: {x['reason']}]" for x in row["omitted"]])


def main() -> None:
    options, work = parse_options()
    if options.list:
        print("\n".join(f"{case.name:<29}{shape}" for case, shape in work))
    elif not torch.cuda.is_available():
        print("benchmarks skipped: PyTorch sees no GPU")
        sys.exit(int(os.environ.get("EVT_REQUIRE_GPU") == "1"))
    elif options.host_cost:
        host_cost.report()
    elif options.first_call:
        first_call.report()
    elif options.precompile:
        precompile(work, options.precompile)
    else:
        torch.cuda.set_stream(torch.cuda.Stream())
        options.out.parent.mkdir(parents=True, exist_ok=True)
        rows = []
        for case, shape in work:
            rows.append(measure(case, shape, options.rounds, options.turn_ms, options.max_autotune))
            print(progress(rows[-1], shape), flush=True)
            # Saved as they come, so that a fault or a time limit loses nothing.
            Path(f"{options.out}.json").write_text(json.dumps(rows, indent=2) + "\n")
            torch.cuda.empty_cache()
        if any(omission["our_fault"] for row in rows for omission in row["omitted"]):
            sys.exit("evt computed a wrong result; see above")


if __name__ == "__main__":
    main()
