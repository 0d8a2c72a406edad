"""The few lines that open every report: the decision, the change, and examples."""
