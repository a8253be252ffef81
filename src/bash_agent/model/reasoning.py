"""`--thinking`, `--effort` and `--show-reasoning`, in each server's own words."""

from typing import Any, Literal, NamedTuple

Switch = Literal["template", "effort", "reasoning", "thinking", "budget", "adaptive"]
"""`template` is for servers that run a chat template, such as vLLM, and `effort` is OpenAI's way.
`reasoning` is OpenRouter's and `thinking` DeepSeek's. Anthropic's older models take a `budget`."""

SWITCHES = frozenset({"reasoning_effort", "reasoning", "thinking"})
"""The fields that carry a switch, other than the chat template's."""
LOWER_EFFORT = {"max": "xhigh", "xhigh": "high"}
"""What to try when a server refuses an effort: each has its own name for the highest."""
_BUDGETS = {"low": 2000, "medium": 8000, "high": 16_000, "max": 24_000}
_LEAST_BUDGET = 1024
# A template ignores the names that it does not know. Full effort is the default.
_NEMOTRON_EFFORTS = {"low": ("low_effort", "medium_effort"), "medium": ("medium_effort",)}


class Reasoning(NamedTuple):
    """What the user wants. None leaves it to the server."""

    is_on: bool | None = None
    effort: str | None = None
    is_shown: bool = False


def fields(switch: Switch, wanted: Reasoning, *, max_tokens: int | None) -> dict[str, Any]:
    is_on = True if wanted.is_on is None and wanted.effort else wanted.is_on
    if is_on is None:
        return {}
    effort = wanted.effort if is_on else None
    by_name = {"reasoning_effort": effort} if effort else {}
    match switch:
        case "template":
            kwargs = {"chat_template_kwargs": {"enable_thinking": is_on}}
            return by_name if wanted.is_on is None else kwargs | by_name
        case "effort":
            return by_name or {"reasoning_effort": "medium" if is_on else "none"}
        case "reasoning":
            return {"reasoning": {"effort": effort} if effort else {"enabled": is_on}}
        case "thinking":
            return {"thinking": {"type": "enabled" if is_on else "disabled"}, **by_name}
        case "budget" if is_on:
            budget = _BUDGETS.get(effort or "medium", _BUDGETS["max"])
            budget = min(budget, max_tokens * 3 // 4) if max_tokens else budget
            return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _LEAST_BUDGET)}}
        case "adaptive" if is_on:
            return {"thinking": {"type": "adaptive"}} | (
                {"output_config": {"effort": effort}} if effort else {}
            )
    return {"thinking": {"type": "disabled"}}


def nemotron_kwargs(wanted: Reasoning, *, has_tools: bool) -> dict[str, bool]:
    """For its chat template. Without the first, a call or an answer can stay inside the reasoning."""
    names = ["force_nonempty_content"] if has_tools else []
    if wanted.effort and wanted.is_on is not False:
        names += ["enable_thinking", *_NEMOTRON_EFFORTS.get(wanted.effort, ())]
    return dict.fromkeys(names, True)
