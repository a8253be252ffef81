"""Every setting, declared once.

An annotation gives the type and its limits, followed by marks: a `Flag`, a `FromDotenv` rule and any `Trait`.
A setting without marks comes only from `config.toml` or the environment, and stays on this machine.
"""

import os
from collections.abc import Callable, Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, cast, get_args

from bash_agent.config.checks import (
    DECODED,
    LISTED,
    Count,
    FieldName,
    Folders,
    Hosts,
    Key,
    ModelName,
    Name,
    Regex,
    RequestFields,
    Seconds,
    ServerName,
    ServerUrl,
    Target,
    Url,
    Word,
    Words,
    within,
)
from bash_agent.config.table import Rule, Table
from bash_agent.errors import UsageError

# ruff: noqa: RUF012 (a default is replaced, never changed)


ENV_PREFIX = "BASH_AGENT_"
MCP_PREFIX = "mcp__"
PICK = "?"
"""As `resume`: the user is still to choose."""
VENDOR_VARIABLES = ("NVIDIA_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL")
Mode = Literal["ask", "reads", "safe", "draft", "auto", "all"]
"""From the strictest."""
_MODES = get_args(Mode)


class Flag(NamedTuple):
    """The setting is a command-line option too. A switch that is on by default becomes `--no-NAME`."""

    group: Literal["model", "guard", "shell", "conversation"]
    value: str
    """The placeholder in help; empty for a switch."""
    help: str
    after: str = ""
    """The setting that it follows in help, if not the one declared before it."""
    bare: str = ""
    """What the flag gives without a value, if it may stand so."""


class FromDotenv(NamedTuple):
    """What the launch folder's `.env` may set. That folder may be a stranger's, so by default: nothing."""

    accepts: Callable[[Any, Any], bool]
    """Takes the value in `.env`, and the one that `config.toml` or the default gives."""


class Trait(Enum):
    TRAVELS = auto()
    """It is sent to the gate on another machine."""
    ADDS_UP = auto()
    """The lists from all sources are joined, and its flag may be repeated."""
    SECRET = auto()
    """It may hold a key, so `repr` and error messages leave it out."""


TRAVELS, ADDS_UP, SECRET = Trait.TRAVELS, Trait.ADDS_UP, Trait.SECRET
DOTENV_ANY = FromDotenv(lambda value, configured: True)
DOTENV_ONLY_ON = FromDotenv(lambda value, configured: value is True)


def checked_mode(name: object) -> Mode:
    if name not in _MODES:
        raise UsageError(f"The modes are {', '.join(_MODES)}.")
    return cast(Mode, name)


def _is_no_looser(mode: Mode, configured: Mode) -> bool:
    """`safe` runs fewer programs than `draft`, but on the real files."""
    return _MODES.index(mode) <= _MODES.index(configured) and (mode, configured) != ("safe", "draft")


class ModelOptions(Table):
    """The settings that a profile replaces."""

    model: Annotated[
        ModelName,
        Flag("model", "NAME", "a model id, nemotron, local, local:small, local:tiny or local:FILE.gguf"),
        DOTENV_ANY,
    ] = "nemotron"
    base_url: Annotated[
        Url | None, Flag("model", "URL", "an OpenAI-compatible endpoint; NVIDIA's if not set"), DOTENV_ANY
    ] = None
    api_key: Annotated[Key | None, Flag("model", "KEY", "the key for that endpoint"), DOTENV_ANY, SECRET] = (
        None
    )
    api_key_env: str | None = None
    """The variable that holds the key, so that the config need not."""
    temperature: Annotated[
        Annotated[float, within(0, 2)] | None,
        Flag("model", "N", "sampling temperature; the server's own if not set"),
        DOTENV_ANY,
    ] = None
    top_p: Annotated[
        Annotated[float, within(0, 1, inclusive=False)] | None,
        Flag("model", "N", "nucleus sampling; the server's own if not set"),
        DOTENV_ANY,
    ] = None
    thinking: Annotated[
        bool | None, Flag("model", "on|off", "switch reasoning, where the model allows"), DOTENV_ANY
    ] = None
    effort: Annotated[
        Literal["low", "medium", "high", "max"] | None,
        Flag("model", "low|medium|high|max", "how much the model reasons; its own choice if not set"),
        DOTENV_ANY,
    ] = None
    context_window: Annotated[
        Annotated[int, within(512)] | None,
        Flag("model", "N", "tokens the model can hold; asked of the server if not set"),
        DOTENV_ANY,
    ] = None
    max_tokens: Annotated[
        Count | None, Flag("model", "N", "limit for one reply; raised as needed if not set"), DOTENV_ANY
    ] = None
    api: Annotated[
        Literal["chat", "responses"] | None,
        Flag("model", "chat|responses", "which API to speak; chosen from the host if not set"),
        DOTENV_ANY,
    ] = None
    tool_calls: Annotated[
        Literal["native", "text", "fenced", "single"],
        Flag(
            "model",
            "native|text|fenced|single",
            "text: for no tool calling; fenced: for small models; single: for tiny ones",
        ),
        DOTENV_ANY,
    ] = "native"
    request_timeout: Annotated[
        Seconds | None,
        Flag("model", "SECONDS", "longest silence before a retry; 120, or 1800 for Ollama"),
        DOTENV_ANY,
    ] = None
    extra_body: Annotated[RequestFields, SECRET] = {}
    """Merged into each request."""


class CustomTool(Table):
    description: str
    command: str
    parameters: dict[Name, str] = {}
    """Name to description."""


class McpServer(Table):
    command: Word | None = None
    args: list[Word] = []
    env: dict[FieldName, Word] = {}
    cwd: Word = "~"
    """Not the project, whose files `npx` or `python -m` would run in place of the server's."""
    url: ServerUrl | None = None
    headers: dict[FieldName, Key] = {}
    client_id: Key | None = None
    """For a sign-in where clients cannot register themselves."""
    tools: Words | None = None
    timeout: Seconds | None = None
    start_timeout: Seconds = 15


def _reachable(server: McpServer) -> McpServer:
    if bool(server.command) == bool(server.url):
        raise ValueError("give either command or url")
    if (server.args or server.env) if server.url else (server.headers or server.client_id):
        raise ValueError("args and env go with command, and headers and client_id with url")
    return server


REACHABLE = Rule(after=_reachable)


class Config(ModelOptions):
    """What the program reads its settings from. The public `Settings` is one."""

    version: Literal[1] = 1
    profile: Annotated[
        str | None,
        Flag("model", "NAME", "take the model options from [profiles.NAME] in the config", after="api_key"),
        DOTENV_ANY,
    ] = None
    profiles: Annotated[dict[str, ModelOptions], DECODED, SECRET] = {}
    vendor_variables: Annotated[dict[str, str], DECODED, SECRET] = {}
    """`VENDOR_VARIABLES` found outside the environment."""

    approve: Annotated[
        Mode,
        Flag("guard", "|".join(_MODES), "which commands run without a question"),
        FromDotenv(_is_no_looser),
        TRAVELS,
    ] = "ask"
    trust: Annotated[
        Words,
        Flag("guard", "WORDS", "never ask about commands that start so, such as 'npm test'"),
        ADDS_UP,
        TRAVELS,
    ] = []
    allow: Annotated[
        Words,
        Flag("guard", "WORDS", "add a program or its leading words to the allowlist; '*' for all"),
        ADDS_UP,
        TRAVELS,
    ] = []
    allowlist: Annotated[Words | None, TRAVELS] = None
    deny: Annotated[
        Words,
        Flag("guard", "WORDS", "never run this program, or these words, such as 'git push'"),
        DOTENV_ANY,
        ADDS_UP,
        TRAVELS,
    ] = []
    strict: Annotated[
        bool,
        Flag("guard", "", "deny what is unlisted or matches the injection regex"),
        DOTENV_ONLY_ON,
        TRAVELS,
    ] = False
    injection_regex: Annotated[Regex, Flag("guard", "REGEX", "what --strict denies"), TRAVELS] = "[`$]"
    reveal: Annotated[
        Words,
        Flag("guard", "VARIABLE", "give commands this variable, and do not mask its value"),
        ADDS_UP,
        TRAVELS,
    ] = []
    sandbox: Annotated[
        bool,
        Flag("guard", "", "confine approved commands too, and let no answer lift that"),
        DOTENV_ONLY_ON,
        TRAVELS,
    ] = False
    network: Annotated[
        Hosts,
        Flag("guard", "HOST", "confined commands may reach it: name, *.name, name:port, address:port or *"),
        ADDS_UP,
        TRAVELS,
    ] = []
    add_dir: Annotated[
        Folders,
        Flag("guard", "DIR", "a further folder that confined commands may write, with undo"),
        ADDS_UP,
        TRAVELS,
    ] = []

    workspace: Annotated[
        Path | None, Flag("shell", "DIR", "the folder to work in; the launch folder if not set")
    ] = None
    target: Annotated[
        Target,
        Flag("shell", "TARGET", "local, ssh://[user@]host[:port], docker://NAME or podman://NAME"),
        FromDotenv(lambda target, configured: target == configured),
    ] = "local"
    timeout: Annotated[
        Seconds | None,
        Flag("shell", "SECONDS", "limit for one command; 120 unattended, none at a terminal"),
        DOTENV_ANY,
        TRAVELS,
    ] = None
    max_output: Annotated[
        Annotated[int, within(200, 10**6)] | None,
        Flag("shell", "BYTES", "how much of a stream the model gets; from its window if not set"),
        TRAVELS,
    ] = None
    keep_jobs: Annotated[
        bool, Flag("shell", "", "let background jobs outside the sandbox outlive bash-agent"), TRAVELS
    ] = False
    aliases: Annotated[
        bool, Flag("shell", "", "give the model's commands your own aliases and functions")
    ] = False
    preview: Annotated[bool, Flag("shell", "", "do not rehearse commands"), DOTENV_ONLY_ON, TRAVELS] = True
    preview_seconds: Annotated[Seconds, Flag("shell", "SECONDS", "limit for one rehearsal"), TRAVELS] = 2
    undo: Annotated[
        bool, Flag("shell", "", "do not save earlier versions of files"), DOTENV_ONLY_ON, TRAVELS
    ] = True
    undo_megabytes: Annotated[
        Count, Flag("shell", "N", "size budget of a workspace's undo store"), TRAVELS
    ] = 1000
    undo_days: Annotated[Count, Flag("shell", "N", "how long a change can be undone"), TRAVELS] = 14

    draft_megabytes: Annotated[Count, Flag("shell", "N", "disk space that one draft may take"), TRAVELS] = (
        4000
    )

    resume: Annotated[
        str | None,
        Flag("conversation", "ID", "continue a saved conversation: last, or one that you pick", bare=PICK),
    ] = None
    no_save: Annotated[bool, Flag("conversation", "", "keep nothing on disk"), TRAVELS] = False
    max_steps: Annotated[Count, Flag("conversation", "N", "model calls in one turn"), DOTENV_ANY] = 200
    max_cost: Annotated[
        Annotated[float, within(0, 10**6, inclusive=False)] | None,
        Flag("conversation", "DOLLARS", "end a turn once it has cost this much"),
        FromDotenv(lambda dollars, configured: configured is None or dollars <= configured),
    ] = None
    loop: Annotated[
        Literal["agent", "graph", "plain"],
        Flag("conversation", "agent|graph|plain", "which implementation drives the turn"),
        DOTENV_ANY,
    ] = "agent"
    tools: Annotated[
        list[Literal["files", "ops", "calc"]],
        LISTED,
        Flag("conversation", "files,ops,calc", "toolsets beside the bash tool"),
        DOTENV_ANY,
    ] = []
    custom_tools: Annotated[dict[Name, CustomTool], DECODED] = {}
    mcp_servers: Annotated[dict[ServerName, Annotated[McpServer, REACHABLE]], DECODED, SECRET] = {}
    mcp_variables: Annotated[dict[str, str], DECODED, SECRET] = {}
    """Those that were expanded in the config file's servers."""
    mcp_left_out: Annotated[dict[str, str], DECODED] = {}
    """By name, why a server in that file could not be expanded."""
    show_reasoning: Annotated[bool, Flag("conversation", "", "show the model's reasoning"), DOTENV_ANY] = (
        False
    )
    verbose: Annotated[
        bool, Flag("conversation", "", "show each step of the trace as it happens"), DOTENV_ANY
    ] = False

    def vendor(self, variable: str) -> str | None:
        return (os.environ.get(variable) or self.vendor_variables.get(variable) or "").strip() or None

    def secrets(self) -> set[str]:
        """Every key that the agent might send."""
        keys = {self.vendor("NVIDIA_API_KEY"), self.vendor("OPENAI_API_KEY")}
        keys |= {value for name, value in self.vendor_variables.items() if name.endswith("_KEY")}
        for options in (self, *self.profiles.values()):
            keys |= {options.api_key, os.environ.get(options.api_key_env or "", "").strip()}
        return {key for key in keys if key}

    def server_secrets(self) -> Iterator[dict[str, str]]:
        """What the MCP servers are given, by variable or header."""
        for server in self.mcp_servers.values():
            given = "\0".join([*server.env.values(), *server.headers.values(), server.url or ""])
            yield {name: value for name, value in self.mcp_variables.items() if value.strip() in given}
            yield server.env
            # Without the scheme, as in "Bearer TOKEN".
            yield {name: value.rpartition(" ")[2] for name, value in server.headers.items()}

    def for_one_run(self) -> Self:
        """With `no_save`, undo data ends with the process, so a single run could never use it."""
        if self.no_save and self.approve == "draft":
            raise UsageError(
                "With --no-save, a draft would be gone before you could apply it. Drop one of them."
            )
        return self.model_copy(update={"undo": self.undo and not self.no_save})

    def with_profile(self, name: str) -> Self:
        """A profile replaces all the model options, so that a key never follows to another server."""
        return self.model_copy(update={**self.profiles[name].pick(*ModelOptions.kinds()), "profile": name})


def _keys_with(trait: Trait) -> tuple[str, ...]:
    return tuple(key for key, kind in Config.kinds().items() if trait in get_args(kind))


FAR_SETTINGS = _keys_with(TRAVELS)
"""The only ones that a far gate is told. Nothing about the model is among them."""
ADDED_UP_SETTINGS = _keys_with(ADDS_UP)
SECRET_SETTINGS = _keys_with(SECRET)
DOTENV_RULES = Config.marks(FromDotenv)


class Option(NamedTuple):
    key: str
    value: str
    """The placeholder in help; empty for a switch."""
    help: str
    bare: str

    @property
    def is_repeated(self) -> bool:
        return self.key in ADDED_UP_SETTINGS

    @property
    def is_negated(self) -> bool:
        return getattr(Config, self.key) is True

    @property
    def flag(self) -> str:
        return ("--no-" if self.is_negated else "--") + self.key.replace("_", "-")


def _grouped_options() -> dict[str, list[Option]]:
    groups: dict[str, list[Option]] = {}
    for key, flag in Config.marks(Flag).items():
        group = groups.setdefault(flag.group, [])
        place = [option.key for option in group].index(flag.after) + 1 if flag.after else len(group)
        group.insert(place, Option(key, flag.value, flag.help, flag.bare))
    return groups


GROUPS = _grouped_options()
OPTIONS = {option.key: option for group in GROUPS.values() for option in group}


def workspace_of(settings: Config) -> Path:
    """On a remote target, the launch folder: there it only names where conversations belong."""
    wanted = settings.workspace if settings.workspace and settings.target == "local" else Path(".")
    try:
        workspace = wanted.expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError):
        raise UsageError(f"The folder {wanted} does not exist. Give another as --workspace.") from None
    if not workspace.is_dir():
        raise UsageError(f"{wanted} is not a folder. Give one as --workspace.")
    return workspace
