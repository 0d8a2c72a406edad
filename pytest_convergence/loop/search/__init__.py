"""Rounds: where each begins, how it is judged, and when more will not help."""
