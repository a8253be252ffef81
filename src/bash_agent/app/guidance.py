"""Instructions that reach the model in the course of the work: a subfolder's own file, and skills."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from bash_agent import events
from bash_agent.app import skills
from bash_agent.app.instructions import Reader, Section, read_instructions, sendable
from bash_agent.app.project import Project, Unusable
from bash_agent.app.session import Session
from bash_agent.app.skills import Skill
from bash_agent.core import Action
from bash_agent.errors import UsageError
from bash_agent.model.context import ASSUMED_WINDOW

_MOST_CHARS = 100_000
_MOST_WORDS, _MOST_COMMAND_CHARS = 500, 20_000
# What a dependency tells its own developers is not for this project.
_OTHERS = frozenset({".git", "node_modules", "site-packages", "vendor", "third_party", ".cache"})


class Guidance:
    def __init__(
        self,
        session: Session,
        loaded: Callable[[], dict[str, str]] | None = None,
        on_load: Callable[[str, str], None] | None = None,
    ) -> None:
        """`loaded` gives the texts that the model has had, by path, and `on_load` adds one."""
        own: dict[str, str] = {}
        self._session = session
        self.loaded, self._on_load = loaded or (lambda: own), on_load or own.__setitem__
        self._chars = min(ASSUMED_WINDOW, _MOST_CHARS)
        self._news: list[str] = []
        self._warned: set[str] = set()
        self._running: events.Running | None = None

    @cached_property
    def _project(self) -> Project | None:
        """None on a remote target, since the files describe this machine."""
        session = self._session
        home = Path(session.environment.get("HOME") or Path.home())
        return None if session.bash.target.remote else Project(session.workspace, home)

    def sections(self, window: int) -> list[Section]:
        """For the system prompt. At four characters a token, they may fill a quarter of the window."""
        self._chars = min(window, _MOST_CHARS)
        sections, warnings = read_instructions(self._project, self._chars)
        self._warn(warnings)
        return sections

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._session.emit(events.Notice(warning, warning=True))

    def _load(self, path: Path, text: str) -> str:
        text = sendable(self._session.mask(text))
        self._on_load(sendable(str(path)), text)
        return text

    def take_news(self) -> list[str]:
        news, self._news = self._news, []
        return news

    # Skills.

    def _skills(self) -> list[Skill]:
        return skills.find_skills(self._project, []) if self._project else []

    def commands(self) -> dict[str, Skill]:
        return {skill.command: skill for skill in self._skills() if skill.is_for_user}

    def with_skill(self, request: str) -> str:
        """A request that starts with a skill's name has the skill attached."""
        name, *words = events.own_words(request).split(maxsplit=1) or [""]
        if not (name.startswith("/") and (skill := self.commands().get(name))):
            return request
        try:
            text = self._load(skill.path, skill.read().replace("$ARGUMENTS", "".join(words)))
        except Unusable as cause:
            raise UsageError(f"Cannot start {name}: {cause}.") from None
        lead = "The user has started this skill, so follow it. Its other files lie beside it."
        return events.attach(request, str(skill.path), f"{lead}\n{text}")

    def room_for_skills(self, action: Action) -> int:
        """The further bytes that a command may print, so that a skill is not cut."""
        found = self._skills() if skills.FILE_NAME in action.text else ()
        named = (skill.path for skill in found if skill.path.parent.name in action.text)
        return min(sum(map(os.path.getsize, named)), skills.MOST_BYTES)

    def _follow_skills(self, paths: list[Path], output: str) -> None:
        """The model may have read only a part."""
        named = {path for path in paths if path.name == skills.FILE_NAME}
        for skill in self._skills() if named else ():
            if skill.is_for_model and Path(os.path.realpath(skill.path)) in named:
                with contextlib.suppress(Unusable):
                    is_new, text = str(skill.path) not in self.loaded(), self._load(skill.path, skill.read())
                    if is_new and "".join(text.split()) not in "".join(output.split()):
                        self._news.append(f"All of the skill {skill.path}:\n{text}")

    # Subfolders.

    def hear(self, event: events.Event) -> None:
        """Work goes where a command names a path, changes one, or leaves the shell."""
        if isinstance(event, events.Start | events.Changed | events.Result) and not self._project:
            return
        match event:
            case events.Start(cwd=cwd, request=request):
                self._enter(_named(" ".join(re.findall(r"(?<!\S)@(\S+)", request)), cwd))
            case events.Running():
                self._running = event
            case events.Changed(changes=changes):
                folders = dict.fromkeys(os.path.dirname(each.path) for each in changes if not each.root)
                self._enter(map(Path, folders))
            case events.Result(cwd=cwd) if self._running and self._running.id == event.id:
                paths = _named(self._running.cmd, self._running.cwd, cwd)
                self._enter([*paths, Path(os.path.realpath(cwd))])
                if self._running.read_only:
                    self._follow_skills(paths, event.stdout)

    def _enter(self, paths: Iterable[Path]) -> None:
        project = self._project
        assert project
        warnings: list[str] = []
        reader = Reader(project, self._chars // 2, warnings, self.loaded())
        folders = (folder for path in dict.fromkeys(paths) for folder in project.folders_above(path))
        for folder in dict.fromkeys(folders):
            if not _OTHERS.isdisjoint(os.path.relpath(folder, project.workspace).split("/")):
                continue
            for path, text in reader.of_folder(folder):
                title = sendable(f"Instructions from {path}, for work in {folder}")
                self._news.append(f"{title}:\n{self._load(path, text)}")
                self._session.emit(events.Notice(f"The model is given {project.name(path)}."))
        self._warn(warnings)


def _named(cmd: str, *folders: str) -> list[Path]:
    """What its words would be as paths from each of `folders`. They need not exist."""
    lexer = shlex.shlex(cmd[:_MOST_COMMAND_CHARS], posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words: dict[str, None] = {}
    with contextlib.suppress(ValueError):  # a here-document may have an open quote
        for word in lexer:
            words[word.rpartition("=")[2]] = None
    names = [os.path.expanduser(word) for word in [*words][:_MOST_WORDS] if word and word.isprintable()]
    return [
        Path(os.path.realpath(os.path.join(folder, name)))
        for folder in dict.fromkeys(folders)
        for name in names
        if os.path.lexists(os.path.join(folder, name.partition("/")[0] or "/"))
    ]
