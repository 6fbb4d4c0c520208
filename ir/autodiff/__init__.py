"""Reverse-mode differentiation of a region, before it is optimised. `docs/gradients.md` describes the design."""
