"""Turns what a user or the journal gives as a model (a name, a list, an object) into a Model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias, Union

from turnout.errors import SetupError
from turnout.models.base import Model, OnText, Provider
from turnout.models.fallback import Fallback
from turnout.models.messages import Json
from turnout.models.prices import Price, listed_price
from turnout.models.vendors import PROVIDERS
from turnout.secrets import protect

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticAIModel

__all__ = ["Model", "ModelLike", "OnText", "Price", "Provider", "price_of", "resolve"]

ModelLike: TypeAlias = Union[str, "Model", "PydanticAIModel", Sequence["ModelLike"]]
_named = lru_cache(maxsize=64)(Model)


def default_model() -> str | None:
    """The model that TURNOUT_MODEL names, for when nothing else names one."""
    return os.environ.get("TURNOUT_MODEL", "").strip() or None


def resolve(model: ModelLike) -> Model:
    """Turn a name, a list in fallback order, or a Pydantic AI model into a Model."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        return _named(model)
    if isinstance(model, list | tuple) and model:
        return Fallback([resolve(each) for each in model]) if model[1:] else resolve(model[0])
    if any(base.__module__ == "pydantic_ai.models" for base in type(model).__mro__):
        return Wrapped(model)  # type: ignore[arg-type]
    raise SetupError(
        f'A model is "provider:name", a Model, a list of them, or a Pydantic AI model; '
        f"this is {'an empty' if model in ([], ()) else 'a'} {type(model).__name__}."
    )


def price_of(model: ModelLike) -> Price:
    """A model's rates, for pricing other tokens with `.cost(usage)`. It needs no key."""
    if isinstance(model, str) and ":" not in model:
        price = listed_price(model, None)
    else:
        model = resolve(model)
        price = model.price
    if price is None:
        raise SetupError(
            f"No price is known for {model}. Check the name, or give one: "
            f'Model("{model}", price=Price(input=, output=)), in dollars per million tokens.'
        )
    return price


def restore_model(data: Json) -> Model:
    """Build a model from its `to_json`. One that cannot be rebuilt raises when it is called."""
    if "fallback" in data:
        return resolve([restore_model(each) for each in data["fallback"]])
    options = {name: data[name] for name in data.keys() - {"own_key", "in_python"}}
    if "price" in options:
        options["price"] = Price.from_json(options["price"])
    lost = data.get("in_python") or data["name"].partition(":")[0] not in PROVIDERS
    model = (_Lost if lost else Model)(**options)
    model._own_key = model._own_key or bool(data.get("own_key"))
    return model


class Wrapped(Model):
    """A model object that the user built, with its own client and credentials."""

    def __init__(self, inner: PydanticAIModel) -> None:
        super().__init__(f"pydantic-ai:{inner.system}:{inner.model_name}")
        self.inner = inner
        self.max_tokens = (inner.settings or {}).get("max_tokens")
        protect(self, self.secrets())

    def _price_under(self, served: Json) -> Price | None:
        return super()._price_under({**(self.inner.settings or {}), **served})

    def key(self) -> str:
        client = getattr(self.inner, "client", None)
        key = getattr(getattr(client, "_api_client", client), "api_key", "")  # Google's is inside
        return key if isinstance(key, str) else ""

    def to_json(self) -> Json:
        return super().to_json() | {"in_python": True}


class _Lost(Model):
    """A model in the journal that only the program which made it could build."""

    @property
    def _provider(self) -> Provider:
        raise SetupError(
            f"{self.name} was an object in the program that started this run, and can't be built "
            "again from the journal. Continue the run from Python, and pass it as model=."
        )
