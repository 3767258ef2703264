"""Importing a large module when it is first needed."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Import without the garbage collector's passes over the new objects, which are all to stay."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        # The pair moves all objects to the oldest generation. It would undo a program's own freeze.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()
