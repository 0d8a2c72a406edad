"""The error budget, one-sided. The three ways to block falsely add up to 5%."""

PROMOTION = 0.025
REGRESSION = 0.025
CONFIRMATION = 0.0125
GUARDRAILS = 0.0125

# Passing a loss as large as the margin. This takes the place of the suite test.
MARGIN = 0.05
# With stored answers, the part of it that is kept for the second chance that a recheck gives.
MARGIN_RECHECKED = 0.01

# Winning on the visible tasks only earns a look, so it spends none of the budget.
EARNS_A_LOOK = 0.05

# All the looks at one set of held-out tasks, over any number of runs.
SEARCH = 0.05


def per_look(looks: int) -> float:
    return min(PROMOTION, SEARCH / looks)
