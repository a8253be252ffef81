"""What people have written for the model: the user's notes, and a project's AGENTS.md or CLAUDE.md files."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from bash_agent.app.project import Project, Unusable, read_start
from bash_agent.app.skills import find_skills, skills_section
from bash_agent.paths import config_dir
from bash_agent.wording.text import near

NOTES_CHARS = 8000
_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_SKILLS_TITLE = "Skills. When one fits the request, first read its file with cat, and follow it"
_CODE = re.compile(r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|(`{1,2})[^\n]*?\2")
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |\S){1,999})")
_MOST_HOPS, _MOST_IMPORTS = 5, 100

Section = tuple[str, str]
"""A title and its text."""


def notes_path() -> Path:
    return config_dir() / "notes.md"


def read_notes(path: Path, chars: int) -> tuple[str, str | None]:
    """The start of a notes file, and a warning if that is not all of it."""
    try:
        text = read_start(path, chars + 1)
    except Unusable as cause:
        return "", f"Ignored {near(str(path))}: {cause}."
    return text[:chars].strip(), _warning_about(near(str(path)), text, chars)


def _warning_about(name: str, text: str, chars: int) -> str | None:
    if text[chars:]:
        return f"Only the first {chars} characters of {name} are used." if chars else f"No room for {name}."
    return f"{name} is not UTF-8, so some of its characters are lost." if "\ufffd" in text else None


def read_instructions(project: Project | None, chars: int) -> tuple[list[Section], list[str]]:
    """Sections for the system prompt, and warnings for the user. At most `chars` come from files."""
    notes, warning = read_notes(notes_path(), min(NOTES_CHARS, chars))
    sections = [("The user's standing notes", notes)] if notes else []
    warnings = [warning] if warning else []
    if project:
        skills = find_skills(project, warnings)
        kept_for_skills = min(len(skills_section(skills, chars, [])), (chars - len(notes)) // 4)
        reader = Reader(project, chars - len(notes) - kept_for_skills, warnings)
        # The nearest is read first, so that it has room, and stands last, so that it has the last word.
        by_folder = [reader.of_folder(folder) for folder in project.folders]
        sections += [(f"Instructions from {path}", text) for each in by_folder[::-1] for path, text in each]
        if listed := skills_section(skills, reader.room + kept_for_skills + 1, warnings):
            sections.append((_SKILLS_TITLE, listed))
    return [(sendable(title), sendable(text)) for title, text in sections], warnings


def sendable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


class Reader:
    """Reads each file once, until `room` characters are taken."""

    def __init__(self, project: Project, room: int, warnings: list[str], known: Container[str] = ()) -> None:
        """The model has the `known` paths already."""
        self._project, self.room, self._warnings, self._known = project, room, warnings, known
        self._seen: set[str] = set()

    def of_folder(self, folder: Path) -> list[tuple[Path, str]]:
        """The folder's one file, and what that imports."""
        for path in filter(os.path.lexists, (folder / name for name in _NAMES)):
            if sendable(str(path)) in self._known:
                break
            try:
                self._project.check_link(path, folder)
                if read_start(path, self.room + 100).strip():
                    is_claudes = "CLAUDE.md" in (path.name, os.path.basename(os.path.realpath(path)))
                    return [*self._read(path, folder, _MOST_HOPS if is_claudes else 0)]
            except Unusable as cause:
                self._warnings.append(self._project.ignored(path, cause))
        return []

    def _read(self, path: Path, folder: Path, hops: int) -> Iterator[tuple[Path, str]]:
        if (real := os.path.realpath(path)) in self._seen or sendable(str(path)) in self._known:
            return
        self._seen.add(real)
        text, room = read_start(path, self.room + 1), self.room
        if warning := _warning_about(self._project.name(path), text, room):
            self._warnings.append(warning)
        kept = text[:room]
        self.room -= len(kept)
        line = kept.count("\n") + 1
        rest = f"\n[No room for more. Read the rest in {path}, from line {line}.]" if text[room:] else ""
        if (kept + rest).strip():
            yield path, (kept + rest).strip()
        for imported in _imports(kept, Path(real).parent) if hops else ():
            try:
                self._project.check_reach(imported, folder, "it is an import")
                if not os.path.exists(imported):
                    raise Unusable("it is imported, but does not exist")
                yield from self._read(imported, folder, hops - 1)
            except Unusable as cause:
                self._warnings.append(self._project.ignored(imported, cause))


def _imports(text: str, folder: Path) -> Iterator[Path]:
    """`@path` outside code. A word such as @alice or @types/node names no file, and is none."""
    for word in [*dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text)))][:_MOST_IMPORTS]:
        name = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*\"'")
        if name.isprintable():
            path = Path(os.path.normpath(folder / os.path.expanduser(name)))
            if os.path.isfile(path) or name.endswith(".md"):
                yield path
