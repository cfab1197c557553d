"""Checks and times the contenders of one case at one shape."""

from functools import cache
from typing import Any

import torch

import timing
from contest import Case, Contender, Peer, compiled
from problems import Shape, check

OURS = "evt"
Entries = dict[tuple[str, str], Contender]
"""Contenders by their peer and their variant."""


def measure(
    case: Case, shape: Shape, rounds: int, turn_ms: int, max_autotune: bool
) -> dict[str, Any]:
    """One row of the results. Those who refuse or are wrong are left out, and named in it."""
    entries, omitted = enter(case, max_autotune)
    x = case.inputs(shape, "cuda")
    rows, product = case.product(x)
    expected = case.formula(product, x)
    # This also keeps the inputs alive for as long as the graphs read them.
    rotation = cache(lambda arrange: timing.rotation(arrange(x), shape, turn_ms / 1e3))
    turns = {}
    for (name, variant), contender in entries.items():
        who, turn = name if variant == "default" else f"{name} {variant}", None
        try:
            calls = rotation(contender.arrange)
            turn = timing.capture(contender.call, calls)
            check(contender.restore(turn.outputs, calls[-1]), rows, expected)
            turns[name, variant] = turn
        # Each rival's compiler has errors of its own.
        except Exception as error:
            # A fault of the card ends the run here.
            torch.cuda.synchronize()
            wrong = turn is not None and isinstance(error, AssertionError)
            reason = f"wrong result: {error}" if wrong else str(error)
            omitted.append(_omission(who, reason, our_fault=wrong and name == OURS))
    times = timing.race(turns, rounds)
    ours = times.pop((OURS, "default"), None)
    peers: dict[str, Any] = {}
    for (name, variant), time in times.items():
        if name not in peers or time["median_us"] < peers[name]["median_us"]:
            peers[name] = {"variant": variant, **time}
    method = f"{rounds} rounds of {turn_ms} ms"
    return {
        "case": case.name,
        "shape": shape.record(),
        "setup": f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {method}",
        "ours": ours,
        "plan": None,
        "peers": peers,
        "omitted": omitted,
    }


def enter(case: Case, max_autotune: bool) -> tuple[Entries, list[dict[str, Any]]]:
    """Those who take part, and the omissions of the rivals that cannot be imported."""
    peers, entries, omitted = list(case.peers), {(OURS, "default"): case.ours}, []
    if max_autotune and case.in_torch:
        tuned = compiled(case.in_torch, "max-autotune-no-cudagraphs")
        peers.append(Peer.of("torch.compile max-autotune", tuned))
    for peer in peers:
        try:
            entries |= {(peer.name, name): each for name, each in peer.variants().items()}
        except Exception as error:
            if peer.requirement is None:
                raise
            omitted.append(_omission(peer.name, f"needs `pip install {peer.requirement}`: {error}"))
    return entries, omitted


def _omission(who: str, reason: str, our_fault: bool = False) -> dict[str, Any]:
    return {"who": who, "reason": " ".join(reason.split())[:300], "our_fault": our_fault}
