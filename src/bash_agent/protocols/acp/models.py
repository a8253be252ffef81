"""The menu of models. Its values are what `/model` takes."""

import contextlib
from collections.abc import Callable

from acp import schema

from bash_agent.config.choice import Address, is_embedded, server_address
from bash_agent.config.values import Config
from bash_agent.errors import AgentError, Interrupted
from bash_agent.model.embedded import catalog
from bash_agent.model.endpoint import Endpoint
from bash_agent.protocols.worker import ShellWorker
from bash_agent.ui.text import one_line

MODEL_OPTION = "model"
_MOST_MODELS = 500
_NAME_CHARS = 200


class ModelMenu:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self.worker = ShellWorker()
        """Its own, so that a slow endpoint holds up no turn."""
        self._mask = mask
        self._listed: dict[Address | None, list[str]] = {None: [*catalog.MODELS]}

    async def fetch(self, settings: Config) -> None:
        """Asks each endpoint once, or again if it was down."""

        def ask() -> None:
            if (where := server_address(settings)) and where not in self._listed:
                with contextlib.closing(Endpoint(where, settings)) as endpoint:
                    names = filter(self._can_offer, endpoint.served(self.worker.cancel))
                    self._listed[where] = sorted(names)[:_MOST_MODELS]

        with contextlib.suppress(AgentError, Interrupted):
            await self.worker.do(ask)

    def _can_offer(self, name: str) -> bool:
        """`/model` would take an endpoint's `local` for the embedded model."""
        return name == self._mask(one_line(name[:_NAME_CHARS].strip())) and not is_embedded(name)

    def choices(self, settings: Config) -> dict[str, str | None]:
        """Each with its description. The one in use is first."""
        profiles = {name: f"Profile: {each.model}" for name, each in settings.profiles.items()}
        profile = settings.profile or ""
        is_profile = profile in profiles and settings.profiles[profile].model == settings.model
        listed = self._listed.get(server_address(settings), [])
        names = [profile if is_profile else settings.model, *profiles, *listed]
        return {name: profiles.get(name) for name in names}

    def option(self, settings: Config) -> schema.SessionConfigOptionSelect:
        values = [
            schema.SessionConfigSelectOption(value=name, name=one_line(name), description=description)
            for name, description in self.choices(settings).items()
        ]
        return schema.SessionConfigOptionSelect(
            id=MODEL_OPTION, name="Model", category="model", current_value=values[0].value, options=values
        )
