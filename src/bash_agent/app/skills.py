"""Skills: instructions for one kind of task, which the model reads when they fit, or the user starts."""

import contextlib
import functools
import os
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from bash_agent.app.project import Project, Unusable, read_start
from bash_agent.wording.text import format_size

FILE_NAME = "SKILL.md"
MOST_BYTES = 200_000
_FOLDERS = (".agents/skills", ".claude/skills")
_MAX_SKILLS = 1000
_NAME_CHARS, _DESCRIPTION_CHARS, _FRONT_MATTER_CHARS = 64, 1024, 16_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n[ \t]*---[ \t]*(?:\n|\Z)", re.DOTALL)
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:""", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    is_for_model: bool
    is_for_user: bool

    @property
    def command(self) -> str:
        return f"/{self.name.replace(' ', '-')}"

    def read(self) -> str:
        """Raises `Unusable`."""
        return read_start(self.path, MOST_BYTES).strip()


def find_skills(project: Project, warnings: list[str]) -> list[Skill]:
    """Of two with one name the nearer counts, and the user's own come last."""
    skills: dict[str, Skill] = {}
    problems: dict[str, str | None] = {}  # by real path, since installers link one skill into both folders
    for folder in dict.fromkeys([*project.folders, project.home]):
        for path in (each for place in _FOLDERS for each in _files_in(folder / place, project, warnings)):
            try:
                project.check_link(path, folder)
                skill = _describe(path)
            except Unusable as cause:
                problems.setdefault(os.path.realpath(path), project.ignored(path, cause))
            else:
                problems[os.path.realpath(path)] = None
                skills.setdefault(skill.name, skill)
    warnings += filter(None, problems.values())
    return [*skills.values()]


def _files_in(folder: Path, project: Project, warnings: list[str]) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    if names[_MAX_SKILLS:]:
        warnings.append(f"Only the first {_MAX_SKILLS} skills in {project.name(folder)} are read.")
    return [path for name in names[:_MAX_SKILLS] if os.path.exists(path := folder / name / FILE_NAME)]


def _describe(path: Path) -> Skill:
    # Text pasted from a web page has no-break spaces, which YAML does not take for spaces.
    start = read_start(path, _FRONT_MATTER_CHARS).replace("\xa0", " ")
    if os.path.getsize(path) > MOST_BYTES:
        raise Unusable(f"it is over {format_size(MOST_BYTES)}")
    if not (front_matter := _FRONT_MATTER.match(start)):
        raise Unusable("it has no front matter")
    _, *parts = _FIELD.split(textwrap.dedent(front_matter[1]))
    fields = dict(zip(parts[::2], parts[1::2], strict=True))
    name, description, users_only, for_user = (
        _text_of(fields.get(key, ""))
        for key in ("name", "description", "disable-model-invocation", "user-invocable")
    )
    # A value that is not understood keeps the skill from the model, which is the safe side.
    is_for_model = users_only.lower() in ("", "false", "no", "off")
    if is_for_model and not description:
        raise Unusable("it has no description")
    name = (name or " ".join(path.parent.name.split()))[:_NAME_CHARS]
    is_for_user = for_user.lower() not in ("false", "no", "off")
    return Skill(name, description[:_DESCRIPTION_CHARS], path, is_for_model, is_for_user)


@functools.lru_cache(4 * _MAX_SKILLS)  # one request can scan the folders several times, and YAML is slow
def _text_of(value: str) -> str:
    """Each field is read alone. People write `Use when: ...` unquoted, which is no YAML and is plain."""
    import yaml  # noqa: PLC0415 (14 ms, and most folders have no skill)

    with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError):
        # This loader makes only strings, lists and tables, so `name: 2048` is a name.
        if isinstance(parsed := yaml.load(f"key: {value}", yaml.BaseLoader)["key"], str):
            value = parsed
    return " ".join(value.split())


def skills_section(skills: list[Skill], chars: int, warnings: list[str]) -> str:
    """Where room is short, descriptions are cut before any skill is left out."""
    offered = [skill for skill in skills if skill.is_for_model]
    for most in (_DESCRIPTION_CHARS, 300, 120):
        lines = [f"- {each.name} ({each.path}): {each.description[:most]}\n" for each in offered]
        if sum(map(len, lines)) <= chars:
            break
    text, left_out = "", 0
    for line in lines:
        if len(text) + len(line) <= chars:
            text += line
        else:
            left_out += 1
    if left_out:
        warnings.append(f"No room to tell the model of {left_out} of the {len(offered)} skills.")
        text += f"[No room for {left_out} more. They are in {' or '.join(_FOLDERS)}, here or at home.]"
    return text.strip()
