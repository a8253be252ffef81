import os
import re
import sys
from pathlib import Path

import pytest
from support.endpoint import Http, run
from support.program import bash_agent

import bash_agent as package
from scripts import option_reference

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").rglob("*.md"))
LIBRARY = (ROOT / "docs/library.md").read_text()
OWN_GRAPH, WHOLE_AGENT = re.findall(r"```python\n(.*?)```", LIBRARY, re.DOTALL)


@pytest.mark.parametrize("typed", ["y", "n"])
def test_the_tool_in_someone_elses_graph(endpoint, work, typed):
    function = {"name": "exec_bash_command", "arguments": '{"cmd": "touch notes.txt"}'}
    messages = [{"tool_calls": [{"id": "1", "type": "function", "function": function}]}, {"content": "Made."}]
    endpoint.play(
        *(Http(body={"choices": [{"message": {"role": "assistant", **each}}]}) for each in messages)
    )
    env = {"MODEL": "m", "BASE_URL": endpoint.url}
    done = bash_agent("-c", OWN_GRAPH, program=sys.executable, stdin=f"{typed}\n", env=env)
    assert done.stdout.endswith("Made.\n"), done.stderr
    assert os.listdir(work) == (["notes.txt"] if typed == "y" else [])


def test_the_whole_agent(endpoint):
    endpoint.play(run("ls | wc -l"), "None.", "None either.")
    done = bash_agent("-c", WHOLE_AGENT, program=sys.executable)
    assert done.stdout == "None.\nNone either.\n", done.stderr
    assert endpoint.results()[0]["stdout"].strip() == "0"


def test_the_public_names_are_those_documented():
    assert set(re.findall(r"(?m)^\| `(\w+)", LIBRARY)) == set(package.__all__)
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


def test_the_option_reference_is_current():
    assert option_reference.PAGE.read_text() == option_reference.page(), (
        "run python -m scripts.option_reference"
    )


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *PAGES]
    links = [
        (page.name, page.parent / (file or page.name), anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [link for link in links if not (link[1].exists() and link[2] in anchors(link[1]))]
    assert links and broken == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in PAGES if f"({page.relative_to(ROOT)})" not in table] == []
