import os
import subprocess
import sys

import pytest

from bash_agent.app.instructions import read_instructions
from bash_agent.app.project import Project


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def skill(folder, name, description="Does it."):
    text = f"---\nname: {name}\ndescription: {description}\n---\nThe body.\n"
    return write(folder / ".agents/skills" / name / "SKILL.md", text)


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def repo(work):
    git(work, "init")
    (work / "a/b").mkdir(parents=True)
    return work


@pytest.fixture
def read(scratch_home):
    def read(workspace, chars=20_000, remote=False):
        sections, warnings = read_instructions(None if remote else Project(workspace, scratch_home), chars)
        return [text for _, text in sections], " ".join(warnings)

    return read


def test_nothing_is_added_or_imported_when_there_is_nothing(repo):
    write(repo / "AGENTS.md", "\n")
    script = """
import sys; from pathlib import Path; from bash_agent.app.instructions import read_instructions
from bash_agent.app.project import Project
print(read_instructions(Project(Path.cwd(), Path.home()), 99), "yaml" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "([], []) False\n"


def test_files_are_read_whole_from_the_root_down(repo, read, config):
    write(config.with_name("notes.md"), "mine")
    write(repo.parent / "AGENTS.md", "above")
    write(repo / "AGENTS.md", "r" * 15_000)
    write(repo / "a/AGENTS.md", b"\xef\xbb\xbfone\r\ntwo\r\n")
    write(repo / "a/b/AGENTS.md", "below")
    assert read(repo / "a") == (["mine", "r" * 15_000, "one\ntwo"], "")
    assert read(repo / "a", remote=True) == (["mine"], "")


def test_a_linked_worktree_has_its_own_root(repo, read):
    write(repo / "AGENTS.md", "main")
    git(repo, "commit", "--allow-empty", "-m", "first")
    git(repo, "worktree", "add", "tree")
    write(repo / "tree/AGENTS.md", "linked")
    assert read(write(repo / "tree/sub/AGENTS.md", "sub").parent) == (["linked", "sub"], "")


def test_outside_a_repository_only_the_workspace_counts(work, read):
    write(work / "AGENTS.md", "above")
    assert read(write(work / "a/AGENTS.md", "here").parent) == (["here"], "")


def test_the_nearest_is_kept_and_the_model_is_told_where_the_rest_is(repo, read):
    write(repo / "AGENTS.md", "root")
    with write(repo / "a/AGENTS.md", "line\n" * 100).open("ab") as huge:
        huge.truncate(2**33)
    write(repo / "a/b/AGENTS.md", "n" * 50)
    (root, middle, nearest), warnings = read(repo / "a/b", chars=100)
    assert nearest == "n" * 50 and middle.count("line\n") == 10
    assert f"{repo}/a/AGENTS.md, from line 11" in middle and f"{repo}/AGENTS.md, from line 1" in root
    assert f"first 50 characters of {repo}/a/AGENTS.md" in warnings and f"for {repo}/AGENTS.md" in warnings


@pytest.mark.parametrize("target", ["../outside/x/SKILL.md", ".env", ".git/description"])
@pytest.mark.parametrize("link", ["AGENTS.md", ".agents/skills/x/SKILL.md"])
def test_a_link_pulls_in_no_private_file(repo, read, link, target):
    (repo / link).parent.mkdir(parents=True, exist_ok=True)
    (repo / link).symlink_to(write(repo / target, "---\ndescription: private\n---\n"))
    texts, warnings = read(repo)
    assert texts == [] and "links to" in warnings


def test_a_linked_folder_and_a_dotfiles_repository_open_nothing(scratch_home, tmp_path, read):
    git(scratch_home, "init")
    skill(tmp_path, "private")
    (download := scratch_home / "download").mkdir()
    (download / "AGENTS.md").symlink_to(write(scratch_home / "diary.md", "private"))
    (download / ".agents").symlink_to(tmp_path / ".agents")
    texts, warnings = read(download)
    assert texts == [] and warnings.count("outside the project") == 2


def test_links_within_the_repository_and_the_users_own_are_followed(repo, read, scratch_home, tmp_path):
    (repo / "AGENTS.md").symlink_to(write(repo / "docs/rules.md", "rules"))
    (repo / "a/AGENTS.md").symlink_to("../AGENTS.md")
    skill(tmp_path, "mine")
    (scratch_home / ".agents").symlink_to(tmp_path / ".agents")
    (rules, skills), warnings = read(repo / "a")
    assert (rules, skills[:6], warnings) == ("rules", "- mine", "")


def test_odd_files_are_named(repo, read):
    os.mkfifo(repo / "AGENTS.md")
    write(repo / "a/AGENTS.md", "rule".encode("utf-16"))
    write(repo / "a/b/AGENTS.md", "café".encode("cp1252"))
    texts, warnings = read(repo / "a/b")
    assert texts == ["caf\ufffd"]
    assert all(cause in warnings for cause in ("not an ordinary file", "UTF-16", "is not UTF-8"))


def test_skills_are_offered_by_name_description_and_path(repo, read, scratch_home):
    near, own = skill(repo, "pdf", ">\n  Fills\n  forms."), skill(scratch_home, "2048", '"Use: games"')
    own.write_bytes(b"\xef\xbb\xbf" + own.read_bytes().replace(b"\n", b"\r\n"))
    skill(scratch_home, "pdf", "Shadowed.")
    write(repo / ".agents/skills/README.md", "not a skill")
    assert read(repo / "a") == ([f"- pdf ({near}): Fills forms.\n- 2048 ({own}): Use: games"], "")


def test_a_pasted_skill_is_read(repo, read):
    pasted = skill(repo, "a")
    pasted.write_text(pasted.read_text().replace(" ", "\xa0"))
    assert read(repo) == ([f"- a ({pasted}): Does it."], "")


@pytest.mark.parametrize(
    "written, meant",
    [
        ("Use when: the user asks", None),
        ("[WIP] Does it", None),
        ('"Quoted" at the start', None),
        ("`pdf` files: *all* of them", None),
        ("[" * 300, None),
        ("Two: lines\n  of: it", "Two: lines of: it"),
        ("|\n  name: inner\n  more", "name: inner more"),
        ("Does it.\nargument-hint: [a] [b]\nmetadata:\n\tx: y", "Does it."),
    ],
    ids=lambda text: str(text)[:20],
)
def test_front_matter_is_read_as_people_write_it(repo, read, written, meant):
    path = skill(repo, "a", written)
    assert read(repo) == ([f"- a ({path}): {meant or written}"], "")


def test_claudes_skills_are_found_once_and_some_are_only_for_the_user(repo, read, scratch_home):
    shared = skill(repo, "shared")
    write(repo / ".claude/skills/deploy/SKILL.md", "---\ndisable-model-invocation: true\n---\nShip.")
    (repo / ".claude/skills/shared").symlink_to(shared.parent)
    own = write(scratch_home / ".claude/skills/own/SKILL.md", "---\ndescription: Mine.\n---\n")
    assert read(repo) == ([f"- shared ({shared}): Does it.\n- own ({own}): Mine."], "")


def test_claude_md_stands_in_with_its_imports(repo, read):
    write(repo / "AGENTS.md", "root @docs/unused.md")
    write(repo / "CLAUDE.md", "shadowed")
    text = "See @../docs/my\\ rules.md. Ask @alice.\n`@../docs/unused.md`\n```\n@../docs/unused.md\n```"
    write(repo / "a/CLAUDE.md", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    write(repo / "docs/my rules.md", "@deep.txt")
    write(repo / "docs/deep.txt", "back to @../a/CLAUDE.md")
    write(repo / "docs/unused.md", "unused")
    write(repo / "a/b/.claude/CLAUDE.md", "nearest")
    expected = ["root @docs/unused.md", text, "@deep.txt", "back to @../a/CLAUDE.md", "nearest"]
    assert read(repo / "a/b") == (expected, "")


@pytest.mark.parametrize("name", ["../outside.md", "~/diary.md", ".env", ".git/config", "link.md", "gone.md"])
def test_an_import_pulls_in_no_private_file(repo, read, scratch_home, name):
    for path in (repo.parent / "outside.md", scratch_home / "diary.md", repo / ".env"):
        write(path, "private")
    (repo / "link.md").symlink_to("../outside.md")
    write(repo / "good.md", "good")
    write(repo / "CLAUDE.md", f"@{name} @good.md")
    texts, warnings = read(repo)
    assert texts == [f"@{name} @good.md", "good"] and warnings.count("Ignored") == 1


@pytest.mark.parametrize(
    "front",
    ["", "name: x", "a: b: c", "- a", "description: # none", 'a: "\\U00ffffff"'],
    ids=lambda front: front[:20],
)
def test_a_broken_skill_costs_only_itself(repo, read, front):
    write(repo / ".agents/skills/a/SKILL.md", f"---\n{front}\n---\n" if front else "Only a body.")
    good = skill(repo, "good")
    texts, warnings = read(repo)
    assert texts == [f"- good ({good}): Does it."] and warnings.startswith(
        "Ignored .agents/skills/a/SKILL.md: "
    )


def test_skills_and_a_long_file_share_the_room(repo, read):
    write(repo / "AGENTS.md", "x" * 9000)
    for number in range(50):
        skill(repo, f"s{number}")
    (rules, skills), warnings = read(repo, chars=4000)
    assert rules.startswith("x" * 3000 + "\n") and skills.startswith("- s0 ") and len(skills) < 1100
    assert "more. They are in .agents/skills" in skills and "of the 50 skills" in warnings
