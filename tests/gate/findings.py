"""Ways to look at what the gate found."""


def failures(result):
    """The kinds of the findings that fail a gate."""
    return {found.kind for gate in result.gates for found in gate.findings if found.fails}


def finding(result, kind):
    return next(found for gate in result.gates for found in gate.findings if found.kind == kind)
