"""Dates, durations, records and float16, and views with another dtype or other strides. See docs/objects.md."""
