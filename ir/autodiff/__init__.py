"""Differentiation of a region, before it is optimised. `docs/autodiff.md` describes the design."""
