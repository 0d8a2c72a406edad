"""The figures that a result states beside the decision. No rule reads them."""
