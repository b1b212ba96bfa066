"""Texts as turns of a model's chat template."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import msgspec

from rerank.errors import RerankError

DIALOGUE, SEARCH = ("user", "assistant"), ("query", "document")

_MARKS = "\ue000", "\ue001"  # Private-use characters, which no template holds
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")


class Chat(msgspec.Struct, frozen=True):
    roles: tuple[str, str]
    in_parts: bool = False  # Templates that can take images want a list of parts for a text.
    system: str = ""
    variables: dict[str, Any] = {}

    @classmethod
    def of(
        cls,
        tokenizer: Any,
        choices: Sequence[tuple[str, str]] = (DIALOGUE,),
        system: str = "",
        variables: Mapping[str, Any] | None = None,
    ) -> "Chat":
        """With the first of these roles under which the template shows both texts."""
        causes = []
        for roles in choices:
            for in_parts in (False, True):
                chat = cls(roles, in_parts, system, dict(variables or {}))
                try:
                    text = chat.render(tokenizer, *_MARKS)
                except Exception as error:  # A template may raise anything.
                    causes.append(str(error))
                    continue
                lost = [role for role, mark in zip(roles, _MARKS, strict=True) if mark not in text]
                if not lost:
                    return chat
                causes.append(f"it drops the text of the role {lost[0]}")
        raise RerankError(f"its chat template cannot hold both texts ({causes[0]}); try chat=no")

    def render(self, tokenizer: Any, *texts: str) -> str:
        """One text gives what the model sees when it starts to answer."""
        turns = [("system", self.system)] if self.system else []
        turns += zip(self.roles, texts, strict=False)
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self.in_parts else text}
            for role, text in turns
        ]
        how = {"add_generation_prompt": len(texts) == 1} | self.variables
        # Some templates state today's date, which would change the scores every day.
        how |= {"tokenize": False, "strftime_now": date(2025, 1, 1).strftime}
        return tokenizer.apply_chat_template(messages, **how)

    def before(self, tokenizer: Any, prompt: str, answer: str = "") -> str:
        """All that precedes the assistant's answer. Thinking models start to write inside their
        reasoning, but their templates put an answer that has none after an empty block."""
        start = self.render(tokenizer, prompt)
        if has_reasoning(answer):
            return _OPEN_THOUGHT.sub("", start) if "<think>" in answer else start
        turn = self.render(tokenizer, prompt, _MARKS[1]).rpartition(_MARKS[1])[0]
        # Where just the spacing disagrees, the model's own answers follow `start`.
        return start if turn.rstrip() == start.rstrip() and not turn.startswith(start) else turn


def may_chat(tokenizer: Any, options: Mapping[str, str]) -> bool:
    """Whether there is a template that the option `chat` allows."""
    if options.get("chat") == "yes" and not tokenizer.chat_template:
        raise RerankError("the model has no chat template")
    return bool(tokenizer.chat_template) and options.get("chat") != "no"


def has_reasoning(text: str) -> bool:
    return "</think>" in text or text.lstrip().startswith("<think>")


def names_search_roles(tokenizer: Any) -> bool:
    """Many templates print any role, so that a trial cannot tell which they were made for."""
    template = tokenizer.chat_template or ""
    source = " ".join(template.values()) if isinstance(template, dict) else template
    return all(re.search(f"""["']{role}["']""", source) for role in SEARCH)
