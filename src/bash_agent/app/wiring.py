"""Putting a model to work in a session."""

from collections.abc import Callable
from functools import cache

from bash_agent.app.briefing import briefing, files_here, state_of_the_work
from bash_agent.app.guidance import Guidance
from bash_agent.app.instructions import Section
from bash_agent.app.session import Session
from bash_agent.config.values import Config
from bash_agent.core import Origin
from bash_agent.errors import UsageError
from bash_agent.events import Message
from bash_agent.loops.budget import GoOn, TurnBudget
from bash_agent.loops.steps import Steps
from bash_agent.model import prompt
from bash_agent.model.connect import EmbeddedEndpoint
from bash_agent.model.context import ASSUMED_WINDOW, Cut, output_bytes
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.responder import CALL_STYLES, Responder


def steps_for(
    session: Session,
    endpoint: Endpoint,
    origin_of: Callable[[str], Origin],
    *,
    record: Callable[[Message], None] = lambda _message: None,
    cut: Cut | None = None,
    on_cut: Callable[[Cut], None] = lambda _cut: None,
    is_steered: Callable[[], bool] | None = None,
    go_on: GoOn | None = None,
    guidance: Guidance | None = None,
) -> Steps:
    """The caller has a `guidance` of its own hear the session's events."""
    if not guidance:
        guidance = Guidance(session)
        session.listen_first(guidance.hear)
    emit, cancel, settings = session.emit, session.cancel, session.settings
    endpoint.discover(emit, cancel)
    check_price(settings, endpoint)
    window = endpoint.window or ASSUMED_WINDOW
    tools = session.toolbox.tools(window, emit, cancel)
    is_brief = CALL_STYLES[endpoint.options.tool_calls].is_for_small_models
    told = _prompt(session, guidance.sections(window) + session.toolbox.instructions(), is_brief=is_brief)
    responder = Responder(
        endpoint,
        told,
        emit,
        cancel,
        cut=cut,
        on_cut=on_cut,
        facts=lambda chars: state_of_the_work(session, origin_of("").conversation, chars),
        standing=guidance.loaded,
        shows_reasoning=lambda: settings.show_reasoning,
    )
    confirm = cache(lambda: session.confirm(explain=lambda cmd: responder.aside(prompt.EXPLAIN, cmd)))
    steps = Steps(
        responder,
        tools,
        lambda request, invoke: confirm().carry_out(request, invoke),
        cancel,
        budget=TurnBudget(settings.max_steps, settings.max_cost, lambda: responder.spent, go_on),
        output_bytes=lambda action: (
            (settings.max_output or output_bytes(responder.context.window)) + guidance.room_for_skills(action)
        ),
        take_news=lambda: [*session.take_job_news(), *guidance.take_news()],
        origin_of=origin_of,
        record=record,
        is_steered=is_steered,
        is_outdated=lambda: bool(is_steered) and session.toolbox.has_changed,
    )
    if isinstance(endpoint, EmbeddedEndpoint):
        endpoint.preload(told, steps.schemas, emit, cancel)
    return steps


def check_price(settings: Config, endpoint: Endpoint) -> None:
    if settings.max_cost and not endpoint.price:
        raise UsageError(
            f"The price of {endpoint.model} is not known, so --max-cost cannot be kept. "
            "Leave it out, or use --max-steps."
        )


def _prompt(session: Session, sections: list[Section], *, is_brief: bool) -> prompt.Prompt:
    files = files_here(session.bash, session.look)
    return prompt.agent_prompt(
        session.mask(briefing(session, sections, files, is_brief=is_brief)), session.mask(files)
    )
