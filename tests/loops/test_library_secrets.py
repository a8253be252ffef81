"""What a LangChain user sends is masked as a typed request is."""

import asyncio

import pytest
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from bash_agent import Settings, build_agent

SECRET = "q7Zr2-kd81Xw-93hh"
THREAD = {"configurable": {"thread_id": "1"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)


@pytest.mark.parametrize(
    "messages",
    [
        [f"use {SECRET}"],
        [SystemMessage(f"use {SECRET}"), "go"],
        [HumanMessage([{"type": "text", "text": f"use {SECRET}"}, IMAGE])],
        [HumanMessage([f"use {SECRET}"])],
    ],
)
def test_the_model_gets_a_mask_and_a_note_and_the_state_keeps_the_text(endpoint, messages):
    endpoint.play("Done.")
    state = asyncio.run(build_agent().ainvoke({"messages": messages}, THREAD))
    sent = endpoint.bodies[0].decode()
    assert SECRET not in sent and "use [masked-secret]" in sent and "--reveal MY_TOKEN" in sent
    assert ("base64,AAAA" in sent) == ("base64,AAAA" in str(messages))
    assert SECRET in state["messages"][0].text


def test_also_a_middlewares_prompt_for_a_model_of_its_own(endpoint):
    @wrap_model_call
    def other_model(request, handler):
        return handler(request.override(model=ChatOpenAI(model="m", base_url=endpoint.url, api_key="none")))

    endpoint.play("Done.")
    agent = build_agent(middleware=[dynamic_prompt(lambda _request: f"know {SECRET}"), other_model])
    list(agent.stream({"messages": [f"use {SECRET}"]}, THREAD, stream_mode="messages"))
    sent = endpoint.bodies[0].decode()
    assert SECRET not in sent and "know [masked-secret]" in sent and "use [masked-secret]" in sent


def test_a_revealed_value_is_sent_as_it_is(endpoint):
    endpoint.play("Done.")
    build_agent(Settings(reveal=["MY_TOKEN"])).invoke({"messages": [f"use {SECRET}"]}, THREAD)
    assert endpoint.requests[0]["messages"][-1]["content"] == f"use {SECRET}"
