"""Build a workflow, an agent or a hybrid over the same tools, and measure which should steer."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "SetupError": "errors",
    "TurnoutError": "errors",
}

if TYPE_CHECKING:
    from turnout.errors import SetupError as SetupError
    from turnout.errors import TurnoutError as TurnoutError
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'turnout' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"turnout.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
