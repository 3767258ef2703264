"""An input that is a list of chat messages, as a conversation in which the customer speaks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from turnout.errors import SetupError
from turnout.study.cases.case import Case

_CONTENT = ("content", "parts", "value", "tool_calls")
_CUSTOMER = ("user", "human", "customer")
_OTHERS = ("assistant", "ai", "gpt", "model", "agent", "system", "developer", "tool", "function")


def is_chat(input: Any) -> bool:
    return isinstance(input, list) and bool(input) and all(map(_role, input))


def has_others(case: Case) -> bool:
    """Whether a chat also has messages that are not the customer's."""
    return any(_role(message) in _OTHERS for message in case.input)


def as_conversation(case: Case) -> Case:
    """The customer's first message is the input, and the others follow it one by one."""
    said = [text for m in case.input if _role(m) in _CUSTOMER and (text := _text(m, case))]
    if not said:
        raise SetupError(f'Case "{case.id}" is a list of chat messages with none from the user.')
    if isinstance(case.conversation, str) and said[1:]:
        raise SetupError(
            f'Case "{case.id}" has several messages in its input and text under "conversation". '
            "Script the customer or have a model play them, not both."
        )
    later = [*said[1:], *(case.conversation or ())] if said[1:] else case.conversation
    return replace(case, input=said[0], conversation=later)


def _role(message: Any) -> str:
    """Empty if this is no message. OpenAI, Anthropic, Gemini, LangChain and ShareGPT differ."""
    if not isinstance(message, dict) or message.keys().isdisjoint(_CONTENT):
        return ""
    role = str(message.get("role") or message.get("from") or message.get("type")).lower()
    return role if role in _CUSTOMER or role in _OTHERS else ""


def _text(message: dict[str, Any], case: Case) -> str:
    content = message.get("content") or message.get("parts") or message.get("value") or ""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(str(part))
        elif isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif part.get("type") != "tool_result" and "functionResponse" not in part:
            raise SetupError(
                f'Case "{case.id}" has a message with more than text in it. Write that case in '
                "Python, with an Attachment for an image or a PDF."
            )
    return "\n".join(texts)
