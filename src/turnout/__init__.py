"""Build a workflow, an agent or a hybrid over the same tools, and measure which should steer."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from turnout.imports import import_quickly

__version__ = "0.1.0"

# Each name is loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "Backtest": "backtest.run",
    "Costs": "economics.costs",
    "SetupError": "errors",
    "TurnoutError": "errors",
    "MCP": "integrations.mcp",
    "outside": "integrations.outside",
    "Command": "integrations.outside.command",
    "AlreadyDecided": "journal.items",
    "Delivery": "journal.records",
    "Event": "journal.records",
    "Item": "journal.records",
    "Attachment": "models.messages",
    "Usage": "models.messages",
    "Model": "models.model",
    "Price": "models.model",
    "grade": "review.grading",
    "Agent": "runtime.agents.agent",
    "ask": "runtime.agents.agent",
    "Example": "runtime.agents.output",
    "check_resume": "runtime.deploys",
    "forget": "runtime.runs.forget",
    "fallback": "runtime.fallback",
    "flow": "runtime.flow",
    "step": "runtime.flow",
    "Above": "runtime.tools.gate",
    "approve": "runtime.inbox.decisions",
    "close": "runtime.inbox.decisions",
    "give_back": "runtime.inbox.decisions",
    "inbox": "runtime.inbox.decisions",
    "reject": "runtime.inbox.decisions",
    "resume": "runtime.inbox.decisions",
    "resume_all": "runtime.inbox.decisions",
    "send": "runtime.inbox.decisions",
    "settle": "runtime.inbox.decisions",
    "Limits": "runtime.engine.limits",
    "route": "runtime.patterns",
    "vote": "runtime.patterns",
    "Result": "runtime.engine.result",
    "Context": "runtime.engine.scope",
    "hand_off": "runtime.engine.scope",
    "Rejected": "runtime.engine.exceptions",
    "ToolError": "runtime.engine.exceptions",
    "tool": "runtime.tools.tool",
    "shadow": "service.shadow.design",
    "split": "service.split",
    "status": "service.status.report",
    "Case": "study.cases.case",
    "Judge": "study.judge",
    "Study": "study.study",
    "analyze": "traces.analysis.analyzer",
}

if TYPE_CHECKING:
    from turnout.backtest.run import Backtest as Backtest
    from turnout.economics.costs import Costs as Costs
    from turnout.errors import SetupError as SetupError
    from turnout.errors import TurnoutError as TurnoutError
    from turnout.integrations.mcp import MCP as MCP
    from turnout.integrations.outside import outside as outside
    from turnout.integrations.outside.command import Command as Command
    from turnout.journal.items import AlreadyDecided as AlreadyDecided
    from turnout.journal.records import Delivery as Delivery
    from turnout.journal.records import Event as Event
    from turnout.journal.records import Item as Item
    from turnout.models.messages import Attachment as Attachment
    from turnout.models.messages import Usage as Usage
    from turnout.models.model import Model as Model
    from turnout.models.model import Price as Price
    from turnout.review.grading import grade as grade
    from turnout.runtime.agents.agent import Agent as Agent
    from turnout.runtime.agents.agent import ask as ask
    from turnout.runtime.agents.output import Example as Example
    from turnout.runtime.deploys import check_resume as check_resume
    from turnout.runtime.engine.exceptions import Rejected as Rejected
    from turnout.runtime.engine.exceptions import ToolError as ToolError
    from turnout.runtime.engine.limits import Limits as Limits
    from turnout.runtime.engine.result import Result as Result
    from turnout.runtime.engine.scope import Context as Context
    from turnout.runtime.engine.scope import hand_off as hand_off
    from turnout.runtime.fallback import fallback as fallback
    from turnout.runtime.flow import flow as flow
    from turnout.runtime.flow import step as step
    from turnout.runtime.inbox.decisions import approve as approve
    from turnout.runtime.inbox.decisions import close as close
    from turnout.runtime.inbox.decisions import give_back as give_back
    from turnout.runtime.inbox.decisions import inbox as inbox
    from turnout.runtime.inbox.decisions import reject as reject
    from turnout.runtime.inbox.decisions import resume as resume
    from turnout.runtime.inbox.decisions import resume_all as resume_all
    from turnout.runtime.inbox.decisions import send as send
    from turnout.runtime.inbox.decisions import settle as settle
    from turnout.runtime.patterns import route as route
    from turnout.runtime.patterns import vote as vote
    from turnout.runtime.runs.forget import forget as forget
    from turnout.runtime.tools.gate import Above as Above
    from turnout.runtime.tools.tool import tool as tool
    from turnout.service.shadow.design import shadow as shadow
    from turnout.service.split import split as split
    from turnout.service.status.report import status as status
    from turnout.study.cases.case import Case as Case
    from turnout.study.judge import Judge as Judge
    from turnout.study.study import Study as Study
    from turnout.traces.analysis.analyzer import analyze as analyze
else:
    # `help(turnout)` and `import *` load every name listed, and MCP raises without its extra.
    __all__ = sorted(name for name in _HOMES if name != "MCP" or find_spec("mcp"))

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'turnout' has no attribute {name!r}")
        value = globals()[name] = getattr(import_quickly(f"turnout.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
