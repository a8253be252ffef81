"""What people have written for the model: the user's notes, a project's AGENTS.md files, and skills."""

import contextlib
import os
import re
from pathlib import Path

from bash_agent.paths import config_dir
from bash_agent.policy.secret_files import has_secret_name

NOTES_CHARS = 8000
_SKILLS = ".agents/skills"
_SKILLS_TITLE = "Skills. When one fits the request, first read its file with cat, and follow it"
_MAX_SKILLS = 200
_SKILL_NAME_CHARS, _DESCRIPTION_CHARS, _FRONT_MATTER_CHARS = 64, 1024, 8000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)

Section = tuple[str, str]
"""A title and its text."""


class _Unusable(Exception):
    """The message says what is wrong with a file."""


def notes_path() -> Path:
    return config_dir() / "notes.md"


def read_notes(path: Path, chars: int) -> tuple[str, str | None]:
    """The start of a notes file, and a warning if that is not all of it."""
    try:
        text = _read_start(path, chars + 1)
    except _Unusable as cause:
        return "", f"Ignored {path}: {cause}."
    return text[:chars].strip(), _warning_about(path, text, chars)


def read_instructions(
    workspace: Path, *, home: Path, remote: bool, chars: int
) -> tuple[list[Section], list[str]]:
    """Sections for the system prompt, and warnings for the user.

    At most `chars` characters are taken from files. On a remote target only the notes apply, since
    the other files describe this machine.
    """
    notes, warning = read_notes(notes_path(), min(NOTES_CHARS, chars))
    sections = [("The user's standing notes", notes)] if notes else []
    warnings = [warning] if warning else []
    if not remote:
        project = _Project(workspace, home)
        skills = _find_skills(project, warnings)
        chars -= len(notes)
        kept_for_skills = min(sum(map(len, skills)), chars // 4)
        agents, used = _agents_sections(project, chars - kept_for_skills, warnings)
        sections += agents + _skills_section(skills, chars - used, warnings)
    return [(_sendable(title), _sendable(text)) for title, text in sections], warnings


class _Project:
    """The folders whose files apply to a workspace. They may be a stranger's."""

    def __init__(self, workspace: Path, home: Path) -> None:
        self.home = Path(os.path.realpath(home))
        workspace = Path(os.path.realpath(workspace))
        root = _repository_root(workspace) or workspace
        self.folders = [each for each in (workspace, *workspace.parents) if each.is_relative_to(root)]
        """Nearest first."""
        # If home itself is the repository, a downloaded folder's links must not reach all of home.
        self._inside = workspace if self.home.is_relative_to(root) else root

    def check_link(self, path: Path, folder: Path) -> None:
        """`path` is in `folder`, one of `folders`."""
        real = Path(os.path.realpath(path))
        if real == path or folder == self.home:
            return
        if not (real.is_relative_to(self._inside) or real.is_relative_to(folder)):
            raise _Unusable("it links to a file outside the project")
        if has_secret_name(str(real)) or ".git" in real.parts:
            raise _Unusable("it links to a file that may hold secrets")


def _repository_root(workspace: Path) -> Path | None:
    for folder in (workspace, *workspace.parents):
        with contextlib.suppress(OSError):
            # In a linked worktree `.git` is a file. One that another user put in /tmp does not count.
            if (folder / ".git").lstat().st_uid in (os.getuid(), workspace.stat().st_uid):
                return folder
    return None


def _read_start(path: Path, chars: int) -> str:
    if not os.path.exists(path):
        return ""
    if not os.path.isfile(path):
        raise _Unusable("it is not an ordinary file")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(chars)
    except OSError as error:
        raise _Unusable(error.strerror) from None
    if "\0" in text:
        raise _Unusable("saved as UTF-16, or not text. Save it as UTF-8")
    return text


def _warning_about(path: Path, text: str, chars: int) -> str | None:
    if text[chars:]:
        return f"Only the first {chars} characters of {path} are used." if chars else f"No room for {path}."
    return f"{path} is not UTF-8, so some of its characters are lost." if "\ufffd" in text else None


def _sendable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def _agents_sections(project: _Project, chars: int, warnings: list[str]) -> tuple[list[Section], int]:
    """The root's first, so that the nearest has the last word. Also returns the characters taken."""
    sections: list[Section] = []
    used, seen = 0, set()
    for folder in project.folders:
        path, room = folder / "AGENTS.md", chars - used
        try:
            project.check_link(path, folder)
            text = "" if (real := os.path.realpath(path)) in seen else _read_start(path, room + 1)
        except _Unusable as cause:
            warnings.append(f"Ignored {path}: {cause}.")
            continue
        seen.add(real)
        if warning := _warning_about(path, text, room):
            warnings.append(warning)
        kept = text[:room]
        used += len(kept)
        if text[room:]:
            line = kept.count("\n") + 1
            kept += f"\n[No room for more. Read the rest in {path}, from line {line}.]"
        if kept.strip():
            sections.insert(0, (f"Instructions from {path}", kept.strip()))
    return sections, used


def _find_skills(project: _Project, warnings: list[str]) -> list[str]:
    """A line for each skill. Of two with one name the nearer counts, and the user's own come last."""
    lines: dict[str, str] = {}
    for folder in dict.fromkeys([*project.folders, project.home]):
        try:
            names = sorted(os.listdir(folder / _SKILLS))
        except OSError:
            continue
        if names[_MAX_SKILLS:]:
            warnings.append(f"Only the first {_MAX_SKILLS} skills in {folder / _SKILLS} are read.")
        for path in (folder / _SKILLS / name / "SKILL.md" for name in names[:_MAX_SKILLS]):
            if not os.path.exists(path):
                continue
            try:
                project.check_link(path, folder)
                name, description = _describe_skill(path)
            except _Unusable as cause:
                warnings.append(f"Ignored {path}: {cause}.")
            else:
                lines.setdefault(name, f"- {name} ({path}): {description}\n")
    return list(lines.values())


def _describe_skill(path: Path) -> tuple[str, str]:
    import yaml  # noqa: PLC0415 (14 ms, and most folders have no skill)

    # Text pasted from a web page has no-break spaces, which YAML does not take for spaces.
    start = _read_start(path, _FRONT_MATTER_CHARS).replace("\xa0", " ")
    if not (front_matter := _FRONT_MATTER.match(start)):
        raise _Unusable("it must begin with a name and a description between two lines of ---")
    try:
        # This loader makes only strings, lists and tables, so `name: 2048` is a name.
        fields = yaml.load(front_matter[1], yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise _Unusable("its front matter holds a control character, such as a colour code") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise _Unusable("its front matter is not YAML. Put a value that holds a colon in quotes") from None
    if not isinstance(fields, dict):
        fields = {}
    name, description = fields.get("name") or path.parent.name, fields.get("description")
    if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
        raise _Unusable("its front matter needs a name and a description, both as text")
    return " ".join(name.split())[:_SKILL_NAME_CHARS], " ".join(description.split())[:_DESCRIPTION_CHARS]


def _skills_section(skills: list[str], chars: int, warnings: list[str]) -> list[Section]:
    text, left_out = "", 0
    for line in skills:
        if len(text) + len(line) <= chars:
            text += line
        else:
            left_out += 1
    if left_out:
        warnings.append(f"No room to tell the model of {left_out} of the {len(skills)} skills.")
        text += f"[No room for {left_out} more. They are in {_SKILLS}/ of the project or of the home folder.]"
    return [(_SKILLS_TITLE, text.strip())] if text else []
