"""Internal: what operators, builtins, `math` and NumPy mean. Importing it fills `specialise.registry`."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
