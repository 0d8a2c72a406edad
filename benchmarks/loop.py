"""Does the loop add up small gains, refuse noise, and match "keep it if the number rose"?

tests/loop/simulation.py describes the suites and the changes. Each loop has 30 rounds.
"""

import sys

import numpy as np

from benchmarks.common import show
from tests.loop.simulation import keep_if_it_rose, means, simulate, world

CASES = {
    "five fixes among noise": {"fixes": 5},
    "five fixes among noise and harm": {"fixes": 5, "others": ["noise", "harmful"]},
    "five fixes, every task flaky": {"fixes": 5, "spread": True},
    "noise alone": {},
    "tuning alone": {"others": ["tuned"]},
}


def main(loops=200, cases=tuple(CASES)):
    found, beside = [], []
    for name in cases:
        for size in (50, 100):
            rng = np.random.default_rng([size, list(CASES).index(name)])
            worlds = [world(rng, size, **CASES[name]) for _ in range(loops)]
            endings = [simulate(rng, each) for each in worlds]
            ours = means(endings)
            shares = (ours.fixes_kept, ours.fixes_certified) if worlds[0].fixes else ()
            cells = [f"{share:.1%}" for share in shares] or ["", ""]
            found.append([name, size, *cells, f"{ours.certified:.1%}", f"{ours.trials:,.0f}"])
            usual = means([keep_if_it_rose(rng, each) for each in worlds])
            budgets = zip(worlds, endings, strict=True)
            matched = means([keep_if_it_rose(rng, each, own.trials) for each, own in budgets])
            pairs = [(e.certified_gain, e.claimed) for e in (ours, usual, matched)]
            cells = [f"{100 * true:+.1f} ({100 * claim:+.1f})" for true, claim in pairs]
            beside.append([name, size, f"{100 * ours.true_gain:+.1f}", *cells])
    headers = ["rounds", "tasks", "all fixes kept", "all certified", "anything certified", "trials"]
    show(f"What the loop keeps and certifies ({loops} loops a row)", headers, found)
    headers = ["rounds", "tasks", "best branch", "certified branch"]
    headers += ["if it rose, 3 seeds", "if it rose, as many trials"]
    show("The true gain (and the claimed one), in points", headers, beside)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
