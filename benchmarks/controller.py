"""How many trials does each strategy spend to find the best of LiveCodeBench's 16 arms?

A night's eval has 30 tasks in the three slices, each of which draws a problem and one of its
published attempts. The controller picks the arms, and the control always runs. The leader is the
arm with the best mean gain so far. Every policy runs all the arms on the first night.
"""

import numpy as np

from benchmarks.common import published, show
from tests.controller.replay import (
    BUDGET,
    EVERY_ARM,
    IN_ORDER,
    STEP,
    STRATEGIES,
    TASKS,
    Replay,
    leads,
)

SURE = (0.8, 0.9, 0.95)


def trials_needed(replay, strategy, replays, budget=BUDGET):
    """For each level of SURE, the trials after which that share of replays stays right."""
    right = np.mean([leads(replay, strategy, seed, budget) for seed in range(replays)], axis=0)
    lasting = np.minimum.accumulate(right[::-1])[::-1]
    return [STEP * (int((lasting >= s).argmax()) + 1) if lasting[-1] >= s else None for s in SURE]


def main(replays=300):
    rows = published("livecodebench.csv")
    if rows is None:
        return
    replay = Replay(rows)
    needed = {
        name: trials_needed(replay, name, replays, BUDGET * (3 if name == IN_ORDER else 1))
        for name in (IN_ORDER, EVERY_ARM, *STRATEGIES)
    }

    def cell(trials, base):
        if trials is None:
            return "not within the budget"
        return f"{trials:,} ({trials / base:.0%})" if base else f"{trials:,}"

    show(
        f"Trials until the best arm leads ({replays} replays, {TASKS} tasks a night)",
        ["strategy", *(f"in {share:.0%} of replays" for share in SURE)],
        [[name, *map(cell, trials, needed[IN_ORDER])] for name, trials in needed.items()],
    )


if __name__ == "__main__":
    main()
