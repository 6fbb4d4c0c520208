"""Questions about a graph that the optimiser, the derivative transform and codegen all ask."""
