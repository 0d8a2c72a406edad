"""Measuring: which steps to keep, and whether their sum is a real gain."""
