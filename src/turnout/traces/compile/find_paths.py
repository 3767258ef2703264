"""Find the paths that successful runs keep following, and trace each argument to one source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from turnout.runtime.guards import distinct
from turnout.runtime.sources import Argument, Constant, Field
from turnout.traces.compile.learn_guards import with_guards
from turnout.traces.compile.path import (
    REQUEST,
    Origin,
    Path,
    PathCall,
    objection,
    seen_at,
    useful_calls,
    walk,
)
from turnout.traces.origins.literals import is_identifier, is_name
from turnout.traces.origins.runs import AgentRun, ChosenCall, count_cases
from turnout.traces.origins.tracer import Origins

FEWEST_PATH_CASES = 5
MOST_PATHS = 6
MOST_CALLS = 12

_Group = dict[AgentRun, list[ChosenCall]]


class Refusal(NamedTuple):
    """A recurring path that was left to the agent."""

    tools: list[str]
    cases: int
    reason: str


class _Unfit(Exception):
    """These runs cannot be made into a path. The message says why."""


def find_paths(
    runs: Sequence[AgentRun], origins: Origins, allowed: Callable[[list[str]], bool]
) -> tuple[list[Path], list[Refusal]]:
    """Commonest first, which is the order in which the compiled flow tries them."""
    left = [run for run in runs if run.not_failed and run.said]
    groups: dict[tuple[tuple[str, ...], ...], _Group] = defaultdict(dict)
    for run in left:
        calls = useful_calls(run)
        if run.answered and 0 < len(calls) <= MOST_CALLS:
            groups[tuple((call.tool, *sorted(call.seen.arguments)) for call in calls)][run] = calls
    paths: list[Path] = []
    refusals = []
    for form, group in sorted(groups.items(), key=lambda pair: -count_cases(pair[1])):
        cases = count_cases(group)
        if cases < FEWEST_PATH_CASES or len(paths) == MOST_PATHS:
            break
        tools = [names[0] for names in form]
        if not allowed(tools) or not all(is_name(name) for names in form for name in names):
            continue
        try:
            path = _compiled(group, left, origins)
        except _Unfit as reason:
            refusals.append(Refusal(tools, cases, str(reason)))
        else:
            paths.append(path)
            left = [run for run in left if walk(path, run).fit == "falls back"]
    return paths, refusals


def _compiled(group: _Group, others: Sequence[AgentRun], origins: Origins) -> Path:
    length = len(next(iter(group.values())))
    path = Path(tuple(_stop(step, group, origins) for step in range(length)))
    model_calls = sum(step.message is None for run in group for step in run.steps)
    if path.model_calls >= model_calls / len(group):
        raise _Unfit("it needs as many model calls as the agent made")
    path = with_guards(path, others, origins)
    fits = {run: walk(path, run).fit for run in others}
    if reason := objection(path, fits):
        raise _Unfit(f"whatever the guards, {reason}")
    cases = count_cases(run for run in others if fits[run] == "agrees")
    if cases < FEWEST_PATH_CASES:
        raise _Unfit("too few of its cases are left once its guards and earlier paths are applied")
    return replace(path, cases=cases)


def _stop(step: int, group: _Group, origins: Origins) -> PathCall:
    first = next(iter(group.values()))[step]
    found = {name: _origin(step, name, group, origins) for name in first.seen.arguments}
    return PathCall(
        first.tool,
        {name: origin for name, origin in found.items() if origin},
        tuple(name for name, origin in found.items() if not origin),
        first.writes,
    )


def _origin(step: int, name: str, group: _Group, origins: Origins) -> Origin | None:
    """The one source of an argument, or None if it takes language."""
    tool = next(iter(group.values()))[step].tool
    values = {run: calls[step].seen.arguments[name] for run, calls in group.items()}
    explains: dict[Origin, set[AgentRun]] = defaultdict(set)
    picked = set()
    for run, calls in group.items():
        for earlier in range(REQUEST, step):
            seen = seen_at(earlier, run, calls)
            holder = seen if earlier == REQUEST else calls[earlier]
            for source in origins.sources(holder, tool, name, values[run]):
                if isinstance(source, Argument):  # that argument has an origin of its own
                    continue
                if len(distinct(source, seen)) == 1:
                    explains[Origin(source, earlier)].add(run)
                else:
                    picked.add(run)
    if constant := origins.constants.get((tool, name)):
        explains[Origin(constant, REQUEST)] = set(group)
    most = max(explains.values(), key=len, default=set())
    if len(most) * 2 > len(group):
        rivals = [origin for origin, runs in explains.items() if len(runs) >= 0.95 * len(most)]
        own = [o for o in rivals if not _echoes(o, explains[o], group, values)] or rivals[:1]
        if len(own) > 1:
            either = " or ".join(_describe(origin, group) for origin in own[:3])
            raise _Unfit(f"{name} of {tool} is ambiguous: it could be {either}")
        return own[0]
    if len(picked) * 2 > len(group):
        raise _Unfit(f"{name} of {tool} is ambiguous: the agent picks it from several values")
    if all(isinstance(value, str | bool) and not is_identifier(value) for value in values.values()):
        return None
    raise _Unfit(f"{name} of {tool} comes from neither the request nor an earlier result")


def _echoes(
    origin: Origin, runs: set[AgentRun], group: _Group, values: dict[AgentRun, Any]
) -> bool:
    """A result that only repeats what its call was given is no second source."""
    return origin.step != REQUEST and all(
        values[run] in group[run][origin.step].seen.arguments.values() for run in runs
    )


def _describe(origin: Origin, group: _Group) -> str:
    source, step = origin
    if isinstance(source, Constant):
        return "a constant"
    keys = [key for key in source.path if isinstance(key, str)] if isinstance(source, Field) else []
    holder = "the request" if step == REQUEST else next(iter(group.values()))[step].tool
    return f"{'.'.join(keys) or 'text'} from {holder}"
