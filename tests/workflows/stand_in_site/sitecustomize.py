"""On PYTHONPATH, this gives every new interpreter the stand-ins in place of the real imaging."""

import sys
from importlib import import_module
from types import ModuleType


def _get_stub(name):
    if not name.startswith("process_"):
        raise AttributeError(name)
    return getattr(import_module("tests.workflows.stand_ins"), name)


for name in (f"neurodx.workflows.{module}" for module in ("anatomical", "longitudinal", "pet")):
    sys.modules[name] = ModuleType(name)
    sys.modules[name].__getattr__ = _get_stub
