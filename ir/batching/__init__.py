"""Stacks the results of a loop's iterations, and does many of them at once. See `docs/autodiff.md`."""
