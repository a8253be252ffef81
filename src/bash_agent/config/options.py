"""Every option's flag and help. Its type and default are in `values.Config`."""

from typing import Literal, NamedTuple


class Option(NamedTuple):
    key: str
    value: str
    """The placeholder in help; empty for a switch."""
    help: str
    form: Literal["once", "repeated", "negated"] = "once"

    @property
    def flag(self) -> str:
        return ("--no-" if self.form == "negated" else "--") + self.key.replace("_", "-")


GROUPS: dict[str, list[Option]] = {
    "model": [
        Option("model", "NAME", "a model id, nemotron, local, local:small, local:tiny or local:FILE.gguf"),
        Option("base_url", "URL", "an OpenAI-compatible endpoint; NVIDIA's if not set"),
        Option("api_key", "KEY", "the key for that endpoint"),
        Option("profile", "NAME", "take the model options from [profiles.NAME] in the config"),
        Option("temperature", "N", "sampling temperature; the model's own if not set"),
        Option("top_p", "N", "nucleus sampling; the model's own if not set"),
        Option("thinking", "on|off", "switch reasoning, where the chat template allows"),
        Option("context_window", "N", "tokens the model can hold; asked of the server if not set"),
        Option("max_tokens", "N", "limit for one reply; the server's own if not set"),
        Option("api", "chat|responses", "which API to speak; chosen from the host if not set"),
        Option(
            "tool_calls",
            "native|text|fenced|single",
            "text: for no tool calling; fenced: for small models; single: for tiny ones",
        ),
        Option("request_timeout", "SECONDS", "how long the endpoint may stay silent before a retry"),
    ],
    "guard": [
        Option("approve", "ask|reads|safe|auto|all", "which commands run without a question"),
        Option("trust", "WORDS", "never ask about commands that start so, such as 'npm test'", "repeated"),
        Option(
            "allow", "WORDS", "add a program or its leading words to the allowlist; '*' for all", "repeated"
        ),
        Option("deny", "WORDS", "never run this program, or these words, such as 'git push'", "repeated"),
        Option("strict", "", "deny what is unlisted or matches the injection regex"),
        Option("injection_regex", "REGEX", "what --strict denies"),
        Option("reveal", "VARIABLE", "give commands this variable, and do not mask its value", "repeated"),
        Option("sandbox", "", "approved commands too write only in the workspace, with no network"),
    ],
    "shell": [
        Option("workspace", "DIR", "the folder to work in; the launch folder if not set"),
        Option("target", "TARGET", "local, ssh://[user@]host[:port], docker://NAME or podman://NAME"),
        Option("timeout", "SECONDS", "limit for one command; 120 unattended, none at a terminal"),
        Option("aliases", "", "give the model's commands your own aliases and functions"),
        Option("preview", "", "do not rehearse commands", "negated"),
        Option("preview_seconds", "SECONDS", "limit for one rehearsal"),
        Option("undo", "", "do not save earlier versions of files", "negated"),
        Option("undo_megabytes", "N", "size budget of a workspace's undo store"),
        Option("undo_days", "N", "how long a change can be undone"),
    ],
    "conversation": [
        Option("resume", "ID", "continue a saved conversation; last is this folder's latest"),
        Option("no_save", "", "keep nothing on disk"),
        Option("max_steps", "N", "model calls in one turn"),
        Option("loop", "agent|graph|plain", "which implementation drives the turn"),
        Option("tools", "files,ops,calc", "toolsets beside the bash tool"),
        Option("show_reasoning", "", "show the model's reasoning"),
        Option("verbose", "", "show each step of the trace as it happens"),
    ],
}
OPTIONS = {option.key: option for group in GROUPS.values() for option in group}
