"""Python itself: syntax, operators, numbers, containers, builtins and `math`."""
