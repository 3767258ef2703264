"""The keys that models in this process were given in Python, so that every run can mask them."""

from weakref import WeakKeyDictionary

given: WeakKeyDictionary[object, list[str]] = WeakKeyDictionary()
