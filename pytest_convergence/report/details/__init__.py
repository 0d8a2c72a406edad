"""The facts and tables behind the decision, which each format lays out in its own way."""
