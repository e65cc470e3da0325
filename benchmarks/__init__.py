"""Accuracy and speed, beside peers. docs/benchmarks.md gives the commands and the figures."""
