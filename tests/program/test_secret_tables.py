"""Key files and password exports, through the installed program."""

import json

import pytest
from support.endpoint import run
from support.program import bash_agent

from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.secrets import Masker
from bash_agent.shell.bash import Bash

AWS_SECRET = "wJ4l/" * 8
EXPORT = "name,url,username,password\n"


@pytest.mark.parametrize("request_text", ["look", "look at @keys.csv and @export.csv"])
def test_neither_reaches_the_model_or_the_disk(endpoint, work, need, scratch_home, request_text):
    need("bwrap")
    (work / "keys.csv").write_text(
        f"\ufeffAccess key ID,Secret access key\r\nAKIA{'Q' * 16},{AWS_SECRET}\r\n"
    )
    (work / "export.csv").write_text(f"{EXPORT}bank,https://bank.invalid/,bob,sunshine\n")
    endpoint.play(run("head *.csv", "cat -n *.csv", "grep -n . *.csv"), "Seen.")
    assert bash_agent("-p", request_text, "--approve", "auto").returncode == 0
    (saved,) = scratch_home.rglob("*.jsonl")
    everything = json.dumps(endpoint.requests) + saved.read_text()
    assert AWS_SECRET not in everything and "sunshine" not in everything
    assert [f"bob,{MASK}" in result["stdout"] for result in endpoint.results()] == [True] * 3


@pytest.mark.parametrize("rows", [200, 2000, 50_000])
def test_the_end_of_a_long_export_is_masked_too(work, rows):
    (work / "export.csv").write_text(EXPORT + f"bank,https://bank.invalid/{'a' * 60},bob,sunshine\n" * rows)
    with Bash() as bash:
        shown = bash.run("cat export.csv", masks=Masker()).stdout
        assert shown.endswith(f"bob,{MASK}\n") and "bytes cut" in shown
        assert "sunshine" not in shown + (bash.scratch / "output-1.txt").read_text()


def test_so_it_is_on_a_screen_that_is_a_file_and_skips_the_middle(endpoint, work):
    (work / "export.csv").write_text(EXPORT + "bank,https://bank.invalid/,bob,sunshine\n" * 20_000)
    endpoint.play(run("cat export.csv"), "Seen.")
    done = bash_agent("-p", "look", "--approve", "reads")
    shown = done.stdout + done.stderr
    assert MASK in shown.partition("bytes not shown")[2] and "sunshine" not in shown
