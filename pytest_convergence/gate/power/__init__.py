"""The power model: how often the gate finds a change. Reports and `plan` both ask it."""
