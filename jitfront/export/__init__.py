"""Functions that run without their source: saved graphs, and ahead-of-time builds."""
