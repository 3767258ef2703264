"""A hash of the user's code and data that an object reaches, the same in every process."""

from __future__ import annotations

import ast
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import os
import re
import site
import sys
import sysconfig
import tokenize
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from string import Template
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, get_args

from pydantic import BaseModel
from typing_extensions import Format, get_annotations

from turnout.study.versions.shapes import AS_ON_3_11, shape_of

_SCALARS = (str, bytes, int, float, complex, type(None), range)
_VALUE_MODULES = ("decimal", "datetime", "fractions", "uuid", "typing", "types", "operator")
LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    # An environment can also see another's packages, as with --system-site-packages.
    *(folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))),
    str(Path(__file__).parents[2]) + "/",
    "<frozen",
)
_WHEREABOUTS = ("module", "_module", "__module__", "target", "folder", "homes", "place", "variable")
# Files that a design reads. Others, such as logs and databases, change as it runs.
_PROMPT_FILE = re.compile(r"[^\n\0]{0,200}(\.(md|j2|jinja2?|ya?ml|toml)|prompt[\w/.-]{0,80})")
_DATA_FILE = re.compile(
    r"[^\n\0]{0,200}\.(md|j2|jinja2?|ya?ml|toml|txt|jsonl?|[ct]sv|html|xml|sql)"
)
_NAMES_ON_3_11 = {"_TypedCacheSpecialForm": "_LiteralSpecialForm", "Union": "UnionType"}
_IMPORTED = re.compile(rb"^\s*(?:from|import)\s+\.?(\w+)", re.MULTILINE)
# The packages in a type's full name, such as `study.cases.case.` in that of Case.
_OWN_PACKAGES = re.compile(r"(?<=\bturnout\.)(\w+\.)+")

# The packages that 0.1.0 did not have in those names.
_NEW_PACKAGES = re.compile(r"(?<=turnout\.runtime\.)engine\.|(?<=turnout\.study\.cases\.)case\.")


@dataclasses.dataclass
class _Namesake:
    """A global that is only named like one of Turnout's packages, as `study` often is.

    It decides nothing about a trial, so it counts only when a lock of 0.1.0 is checked.
    """

    value: object


class _FieldTypes(list[object]):
    """What a class's fields are annotated with, behind any alias. Only new locks count it."""


class _Aliased(list[object]):
    """The field types that a class's source does not spell out. Only saved trials count it.

    A class with no alias has none, and so keeps the hash that its saved trials have.
    """


class _Loaded(tuple[object, ...]):
    """The code in memory. An edit to its file leaves it alone, and a new Python does not."""


_Kinds = tuple[type, ...]
_NOT_IN_TRIALS: _Kinds = (_FieldTypes, _Namesake)


def fingerprint(
    value: object, *, portable: bool = False, this_python: bool = False, older: bool = False
) -> str:
    """SHA-256 over source, closures, the globals that code names, and plain data.

    Installed libraries count by name alone. Comments and layout do not count. A `portable`
    hash is the same in other versions of Python, but trusts that files are as they were imported.
    The locks of Turnout 0.1.0 hold an `older` form, with the internal names of `this_python`.
    """
    if older:
        left_out: _Kinds = (_FieldTypes, _Aliased)
    else:
        left_out = (_Namesake, _Aliased) if portable else _NOT_IN_TRIALS
    return _hash(value, left_out, portable, as_on_3_11=portable and not this_python)


def _hash(value: object, left_out: _Kinds, portable: bool = False, as_on_3_11: bool = False) -> str:
    digest, before = hashlib.sha256(), AS_ON_3_11.set(as_on_3_11)
    try:
        for _, word in _walk(value, left_out, portable):
            digest.update(f"{word},".encode())
    finally:
        AS_ON_3_11.reset(before)
    return digest.hexdigest()


def named_files(value: object) -> set[Path]:
    """The text and data files that this code names, beside its source or in the working folder."""
    reached = [item for item, _ in _walk(value, _NOT_IN_TRIALS, portable=False)]
    texts = {str(item) for item in reached if isinstance(item, str | PurePath)}
    sources = {item.__code__.co_filename for item in reached if isinstance(item, FunctionType)}
    folders = {Path.cwd(), *(Path(f).parent for f in sources if not f.startswith(LIBRARIES))}
    # The parts of `HERE / "data" / "policy.json"` are found one by one.
    folders |= {Path(text) for text in texts if text.startswith(os.sep) and os.path.isdir(text)}
    folders |= {inner for top in folders for inner in top.glob("*/") if inner.name in texts}
    names = [*filter(_DATA_FILE.fullmatch, texts)]
    paths = (folder / name for folder in folders for name in names)
    return {path.absolute() for path in paths if os.path.isfile(path)}


def _walk(value: object, left_out: _Kinds, portable: bool) -> Iterator[tuple[object, str]]:
    """Each thing that `value` reaches, and what stands for it in a hash."""
    seen: dict[int, tuple[int, object]] = {}  # holding each object keeps its id from being reused
    stack = [value]
    while stack:
        item = stack.pop()
        if portable and isinstance(item, _Loaded):
            continue
        if isinstance(item, _SCALARS):
            yield item, ascii(item)
        elif id(item) in seen:
            yield item, f"@{seen[id(item)][0]}"
        else:
            # Python shares these as it pleases.
            if not isinstance(item, tuple | frozenset | re.Pattern):
                seen[id(item)] = (len(seen), item)
            parts = [
                part.value if isinstance(part, _Namesake) else part
                for part in _parts(item, left_out)
                if not isinstance(part, left_out)
            ]
            yield item, f"{_type_name(item)}({len(parts)})"
            stack += reversed(parts)


def _type_name(item: object) -> str:
    if isinstance(item, type) and (shape := shape_of(item)):
        return shape.metaclass
    name = shape.name if (shape := shape_of(type(item))) else type(item).__name__
    return _NAMES_ON_3_11.get(name, name) if AS_ON_3_11.get() else name


def _parts(item: Any, left_out: _Kinds) -> Iterator[object]:
    kind = type(item)
    if shape := shape_of(kind):
        yield from (kind, shape.fields(item))
    elif isinstance(item, Mapping) and kind.__module__ != "os":  # the environment holds keys
        for pair in list(item.items()):
            yield from pair
    elif isinstance(item, list | tuple | deque):
        yield from item
    elif isinstance(item, set | frozenset):
        # Locks hash a set's members as trials do, but for the aliases, which came later.
        yield from sorted(_hash(member, _NOT_IN_TRIALS + left_out) for member in item)
    elif isinstance(item, FunctionType):
        yield from _function(item)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, staticmethod | classmethod):
        yield item.__func__
    elif isinstance(item, property):
        yield item.fget
    elif isinstance(item, type):
        yield from _class(item)
    elif isinstance(item, ModuleType):
        yield _source(item) if _is_users(item) else item.__name__
    elif isinstance(item, PurePath):
        yield from (item.name, _prompt(Path(item)))
    elif isinstance(item, re.Pattern):
        yield from (item.pattern, item.flags)
    elif isinstance(item, Template):
        yield item.template
    elif isinstance(item, enum.Enum):
        yield from (kind, item.name)
    elif kind.__module__ in _VALUE_MODULES and " at 0x" not in repr(item):
        yield _spelling(item)
        yield getattr(item, "__args__", ())
    else:
        yield from _instance(item)
    if kind.__name__ == "TypeAliasType":  # as in `type Kind = ...`, which shows only its name
        with suppress(NameError):  # it may name what was never imported
            leaves = [*_leaves([item.__value__])]
            yield from (_FieldTypes(leaves), _Aliased([*leaves, _spelling(item.__value__)]))


def _spelling(item: object) -> str:
    """Its `repr` without the names of modules and the addresses, which can vary."""
    return re.sub(r"\b(\w+\.)+(?=[A-Za-z_])| at 0x\w+", "", repr(item))


def _instance(item: Any) -> Iterator[object]:
    kind = type(item)
    yield kind
    if kind.__module__.startswith(("turnout.models", "turnout.testing")):
        # A model counts by its settings. What else it holds is keys, connections and tallies.
        yield item.to_json() if hasattr(item, "to_json") else repr(item)
    elif dataclasses.is_dataclass(kind):
        yield {f.name: getattr(item, f.name, None) for f in dataclasses.fields(kind) if f.compare}
    elif isinstance(item, BaseModel):
        yield dict(item)
    elif kind.__module__.startswith("turnout.") or _is_users(sys.modules.get(kind.__module__)):
        yield {
            name: value
            for name, value in getattr(item, "__dict__", {}).items()
            if not isinstance(getattr(kind, name, None), functools.cached_property)
            and not (name in _WHEREABOUTS and kind.__module__.startswith("turnout."))
        }
        yield from (getattr(item, name, None) for name in getattr(kind, "__slots__", ()))
    elif kind.__module__.startswith(("numpy", "pandas")) and hasattr(item, "__array__"):
        array = item.__array__()
        yield array.tolist() if array.dtype.hasobject else array.tobytes()
    elif kind.__module__.startswith("jinja2") and hasattr(item, "root_render_func"):
        yield _code(item.root_render_func.__code__)  # a template keeps no source
    else:
        yield inspect.getattr_static(item, "__wrapped__", None)


def _function(fn: FunctionType) -> Iterator[object]:
    code = fn.__code__
    if "turnout_made_from" in vars(fn):  # see `hash_as`
        yield from (*vars(fn)["turnout_made_from"], fn.__qualname__)
        return
    for cell in fn.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None
    if code.co_filename.startswith(LIBRARIES):
        yield fn.__qualname__
        return
    yield from (fn.__doc__, fn.__defaults__, fn.__kwdefaults__, _source(code), _code(code))
    used, types = {*_words(code)}, str(_annotations(fn).values())
    words = sorted(used.union(re.findall(r"\w+", _NEW_PACKAGES.sub("", types))))
    used.update(re.findall(r"\w+", _OWN_PACKAGES.sub("", types)))
    folder = Path(code.co_filename).parent
    for word in words:
        if word in fn.__globals__ and not word.startswith("__"):
            found = fn.__globals__[word]
            yield found if word in used else _Namesake(found)
            if isinstance(found, ModuleType) and _is_users(found):
                yield [vars(found)[name] for name in words if name in vars(found)]
        elif _PROMPT_FILE.fullmatch(word):
            yield _prompt(folder / word) or _prompt(Path(word))
    yield from _imported(code, folder)


def _class(kind: type) -> Iterator[object]:
    yield shape.name if (shape := shape_of(kind)) else kind.__qualname__
    module = sys.modules.get(kind.__module__)
    if not _is_users(module):
        return
    source, hints = _source(kind), _annotations(kind)
    yield from (source, kind.__bases__)
    for name, value in list(vars(kind).items()):
        if name in ("__init__", "__call__", "__post_init__") or not name.startswith(("__", "_abc")):
            yield value
    words = re.findall(r"\w+", str(hints.values()))
    yield [vars(module)[word] for word in words if module and word in vars(module)]
    yield _FieldTypes(_leaves(hints.values()))
    if aliased := [hint for name, hint in hints.items() if not _spelled_out(name, hint, source)]:
        yield _Aliased([*_leaves(aliased), _spelling(aliased)])


def _spelled_out(field: str, hint: object, source: str) -> bool:
    """Whether the field's line in its class's source names each class and value in its type."""
    if isinstance(hint, str):  # an annotation that was not evaluated is followed by its words
        return True
    line = re.search(rf"^ +{re.escape(field)}: (.*?)( = |$)", source, re.MULTILINE)
    names = (getattr(leaf, "__name__", repr(leaf)) for leaf in _leaves([hint]))
    return all(name in ("NoneType", "Ellipsis") or (line and name in line[1]) for name in names)


def _leaves(hints: Iterable[object]) -> Iterator[object]:
    """The classes and literal values in these types, which every Python spells alike."""
    for hint in hints:
        yield from _leaves(parts) if (parts := get_args(hint)) else [hint]


def _annotations(owner: type | FunctionType) -> dict[str, object]:
    """From Python 3.14 they are evaluated on demand, and may name what was never imported."""
    return get_annotations(owner, format=Format.FORWARDREF)


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    file = vars(module).get("__file__")
    return bool(file) and not str(file).startswith(LIBRARIES)


def _code(code: CodeType) -> object:
    constants = [_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return _Loaded((code.co_code, code.co_names, code.co_varnames, *constants))


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str) and _PROMPT_FILE.fullmatch(constant):
            yield constant


def _imported(code: CodeType, folder: Path) -> Iterator[bytes]:
    """The user's files behind the imports inside a function, which are not among its globals."""
    imports = (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    names = [name.partition(".")[0] for name in imports if name]
    for name in names:
        for file in (folder / f"{name}.py", *sorted((folder / name).rglob("*.py"))):
            yield (source := _read(file))
            found = dict.fromkeys(each.decode() for each in _IMPORTED.findall(source))
            names += [each for each in found if each not in names]


def _source(item: type | ModuleType | CodeType) -> str:
    try:
        source = inspect.getsource(item)
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):  # it was not read from a file
        return ""
    try:
        return ast.unparse(ast.parse(f"if 1:\n{source}" if source[:1].isspace() else source))
    except SyntaxError:  # a lambda amid other code
        return "".join(source.split())


def _prompt(path: Path) -> bytes:
    return _read(path) if _PROMPT_FILE.fullmatch("/".join(path.parts[-2:])) else b""


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
