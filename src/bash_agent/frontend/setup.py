"""Choosing a model with the user: the first run, consent to a `.env`, and a refused download."""

from argparse import Namespace
from contextlib import closing

from bash_agent.app.conversation import Conversation
from bash_agent.config.checks import checked_key, checked_url
from bash_agent.config.choice import THREE_WAYS, Address, Remembered, has_endpoint, is_embedded
from bash_agent.config.sources import load
from bash_agent.config.values import Config, ModelOptions
from bash_agent.errors import AgentError, UsageError
from bash_agent.events import Notice
from bash_agent.frontend.settings import UNTRUSTED_URL, load_with_notices, model_settings, untrusted_url
from bash_agent.model.embedded import runtime
from bash_agent.model.embedded.server import DownloadRefused
from bash_agent.model.endpoint import Endpoint
from bash_agent.sandbox.system import missing_features
from bash_agent.ui.asker import Asker
from bash_agent.ui.text import tell

_FALLBACKS = {
    "local:small": "SmolLM3 (a download of 2 to 6 GB)",
    "local:tiny": "a small demo that is often wrong",
}


def settle(args: Namespace, asker: Asker | None) -> Config:
    """Like `model_settings`, but asks for the choice or the consent that is missing."""
    if not asker:
        return model_settings(args)
    loaded, remembered = load_with_notices(args), Remembered()
    if url := untrusted_url(loaded, remembered):
        tell(UNTRUSTED_URL.format(url=url))
        if asker.confirm("Use that endpoint?"):
            remembered.trust(url)
            remembered.save()
        else:
            tell("Going on without this .env.")
            loaded = load(args.flags, args.config, dotenv=False)
    settings = remembered.fill(loaded.settings)
    if not has_endpoint(settings):
        _first_run(asker, remembered)
        if settings.target == "local":
            _tell_what_is_lacking()
        settings = remembered.fill(loaded.settings.model_copy(update={"model": "nemotron"}))
    return settings


def _tell_what_is_lacking() -> None:
    for lack in missing_features():
        if lack.blocks:
            tell(f"Commands cannot be previewed here.\n{lack.text}")


def _ask_key(asker: Asker, prompt: str) -> str:
    return checked_key(asker.line(prompt, secret=True))


def _first_run(asker: Asker, remembered: Remembered) -> None:
    tell(THREE_WAYS)
    while True:
        try:
            match asker.line("Which one? [1/2/3]"):
                case "1":
                    if not (key := _ask_key(asker, "Your NVIDIA key (hidden):")):
                        continue
                    remembered.choose(key=key)
                case "2":
                    _choose_server(asker, remembered)
                case "3":
                    runtime.check()
                    remembered.choose(model="local")
                case "":
                    raise UsageError("No model was chosen.")
                case _:
                    continue
        except ValueError:
            tell("That is not valid. A URL looks like http://localhost:11434/v1, and a key is plain ASCII.")
        except UsageError:
            raise
        except AgentError as error:
            tell(str(error))
        else:
            remembered.save()
            tell(f"Remembered in {remembered.path}.")
            return


def _choose_server(asker: Asker, remembered: Remembered) -> None:
    url, key = checked_url(asker.line("The server's URL:")), ""

    def models(key: str | None) -> list[str]:
        with closing(Endpoint(Address(url, key, ""), ModelOptions())) as endpoint:
            return list(endpoint.served(asker.cancel))

    if not (served := models(None)):
        key = _ask_key(asker, "Its key (hidden; Enter for none):")
        served = models(key)
    if len(served) > 1:
        tell(f"It serves: {', '.join(served[:20])}")
    default = served[0] if served else "nemotron"
    model = default if len(served) == 1 else asker.line(f"Which model? [{default}]") or default
    remembered.choose(model=model, base_url=url, key=key)


def start_embedded(conversation: Conversation, asker: Asker | None) -> None:
    """Start it before the first request, while another model can still be offered."""
    settings = conversation.settings
    if not is_embedded(settings.model):
        return
    try:
        conversation.connect()
    except DownloadRefused as refusal:
        if settings.model != "local":
            raise
        _offer_another(conversation, asker, refusal)


def _offer_another(conversation: Conversation, asker: Asker | None, refusal: AgentError) -> None:
    if not asker:
        ways = " or ".join(f"--model {model}, {_FALLBACKS[model]}," for model in _FALLBACKS).removesuffix(",")
        raise AgentError(f"{refusal}\nYou can try {ways}.") from None
    conversation.session.emit(Notice(str(refusal), warning=True))
    for model in _FALLBACKS:
        if asker.confirm(f"Use {model}, {_FALLBACKS[model]}?"):
            try:
                conversation.switch(conversation.settings.model_copy(update={"model": model}))
            except DownloadRefused as further:
                conversation.session.emit(Notice(str(further), warning=True))
                continue
            if (remembered := Remembered()).model == "local":
                remembered.choose(model=model)
                remembered.save()
            return
    raise AgentError("No model to use. Set NVIDIA_API_KEY, or give a server as --base-url.") from None
