"""Which of tonight's candidates are worth running, going by earlier runs."""
