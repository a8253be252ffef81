"""Putting a model to work in a session."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from bash_agent.app.briefing import briefing, files_here
from bash_agent.app.instructions import read_instructions
from bash_agent.app.session import Session
from bash_agent.core import Origin
from bash_agent.events import Message, Notice
from bash_agent.loops.steps import Steps
from bash_agent.model import prompt
from bash_agent.model.connect import EmbeddedEndpoint
from bash_agent.model.context import ASSUMED_WINDOW, Cut
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.responder import Responder

_MOST_INSTRUCTION_CHARS = 100_000


def steps_for(
    session: Session,
    endpoint: Endpoint,
    origin_of: Callable[[str], Origin],
    *,
    record: Callable[[Message], None] = lambda _message: None,
    cut: Cut | None = None,
    on_cut: Callable[[Cut], None] = lambda _cut: None,
    is_steered: Callable[[], bool] = bool,
) -> Steps:
    emit, cancel = session.emit, session.cancel
    endpoint.discover(emit, cancel)
    told = _prompt(session, endpoint.window or ASSUMED_WINDOW)
    responder = Responder(endpoint, told, emit, cancel, cut=cut, on_cut=on_cut)
    confirm = cache(lambda: session.confirm(explain=lambda cmd: responder.aside(prompt.EXPLAIN, cmd)))
    steps = Steps(
        responder,
        session.toolbox.tools(endpoint.window or ASSUMED_WINDOW, emit, cancel),
        lambda request, invoke: confirm().carry_out(request, invoke),
        cancel,
        max_steps=session.settings.max_steps,
        origin_of=origin_of,
        record=record,
        is_steered=is_steered,
    )
    if isinstance(endpoint, EmbeddedEndpoint):
        endpoint.preload(told, steps.schemas, emit, cancel)
    return steps


def _prompt(session: Session, window: int) -> prompt.Prompt:
    bash = session.bash
    # A token is about four characters, so instructions may fill a quarter of the window.
    sections, warnings = read_instructions(
        session.workspace,
        home=Path(session.environment.get("HOME") or Path.home()),
        remote=bash.target.remote,
        chars=min(window, _MOST_INSTRUCTION_CHARS),
    )
    for warning in warnings:
        session.emit(Notice(warning, warning=True))
    files = files_here(bash, session.look)
    return prompt.agent_prompt(session.mask(briefing(session, sections, files)), session.mask(files))
