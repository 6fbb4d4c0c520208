"""Internal: IR to native code."""
