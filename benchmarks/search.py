"""How often does a search through 30 candidates promote a worthless one, or find a real one?

tests/history/searches.py describes the candidates.
"""

from itertools import product

from benchmarks.common import show
from tests.history.searches import CANDIDATES, HOLDOUT, rates


def main(scale=1.0):
    rows = []
    for label, kind, searches in (
        ("equal to the control", {}, 400),
        ("tuned to the visible tasks", {"tuned": True}, 400),
    ):
        counts = [max(1, int(scale * count)) for count in (searches // 4, searches)]
        shares = [
            rates(count, 100, held_out=held_out, **kind)[0]
            for count, held_out in zip(counts, (False, True), strict=True)
        ]
        rows.append([label, *(f"{s:.1%} of {n}" for s, n in zip(shares, counts, strict=True))])
    show(
        f"Searches of {CANDIDATES} worthless candidates that promote any (100 tasks, 3 seeds)",
        ["candidates", "plain gate", f"holdout {HOLDOUT}"],
        rows,
    )

    rows, searches = [], max(1, int(scale * 50))
    for size, (label, kind) in product(
        (100, 300, 600),
        (
            ("plain gate", {"held_out": False}),
            ("holdout 0.3", {"held_out": True}),
            ("holdout 0.5", {"held_out": True, "holdout": 0.5}),
        ),
    ):
        false, found = rates(searches, size, real=True, **kind)
        rows.append([size, label, f"{found:.0%}", f"{false:.0%}"])
    show(
        f"One real gain of 10 points among {CANDIDATES} candidates ({searches} searches a row)",
        ["tasks", "gate", "found", "also promoted a worthless one"],
        rows,
    )


if __name__ == "__main__":
    main()
