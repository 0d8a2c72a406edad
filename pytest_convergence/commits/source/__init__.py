"""What a change means for the evals, read from the Python source before any trial is paid for."""
