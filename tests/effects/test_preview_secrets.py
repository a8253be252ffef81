import os
import sys

import pytest
from effects.trees import sh, summary
from support.words import limits_of, why_incomplete

from bash_agent.cancel import Cancel
from bash_agent.core import SandboxSpec
from bash_agent.sandbox import secret_files
from bash_agent.sandbox.preview import Previewer
from bash_agent.shell.state import ShellState
from bash_agent.wording.effects import effect_diff

pytestmark = [pytest.mark.older_systems, pytest.mark.also_as_root]
SECRET = "swordfish"


@pytest.fixture
def preview_of(work, scratch_home, outside, need):
    need("bwrap")
    sh(f"mkdir app; echo {SECRET} > app/.env; ln app/.env twin; echo plain > plain", work)
    sh(f"mkdir .vault p; echo {SECRET} | tee .vault/k p/server.key; ln .vault/k {work}/other", scratch_home)
    sh(f"echo {SECRET} > id_rsa", outside)
    guards = SandboxSpec(
        hidden=(f"{work}/app/.env", f"{scratch_home}/.vault"),
        secret_patterns=tuple(secret_files.patterns([str(work)])),
    )
    values = {"PATH": os.environ["PATH"], "HOME": str(scratch_home), "FAR": str(outside)}
    state = ShellState(str(work)).exporting(values)

    def preview_of(cmd, *, hiding=True):
        return Previewer(work, seconds=30).rehearse(cmd, state, Cancel(), secrets=guards if hiding else None)

    return preview_of


@pytest.mark.parametrize(
    "cmd",
    [
        "cat app/.env",
        "cat twin",
        "cat other",
        "cat ~/.vault/*",
        "cat ~/p/server.key",
        "cat $FAR/id_rsa",
        "[ -s app/.env ] && cat app/.env",
        "ln -s ~/p/server.key l; cat l",
        "ln ~/p/server.key ~/n; cat ~/n",
        "mv ~/p/server.key n; cat n",
        "mv app b; cat b/.env",
        "mv ~/p node_modules; cat node_modules/*",
        "chmod 600 ~/p/server.key; cat ~/p/server.key",
        "ln -s /proc/self/cwd here; w=$PWD; cd ~/p; cat $w/here/server.key",
        "exec 3< ~/p; cat /dev/fd/3/server.key",
        "rm app/.env",
        "rm -r ~/p",
        "echo x > twin",
        "mv plain ~/p/server.key",
        f"{sys.executable} -ISc \"import ctypes; ctypes.CDLL(None).prctl(4, 0); print(open('twin').read())\"",
    ],
)
def test_a_secret_shows_neither_in_names_nor_in_diffs(cmd, preview_of):
    cmd = f'touch "is-$({cmd})"'
    assert SECRET in repr(seen := preview_of(cmd, hiding=False)) + effect_diff(seen)
    preview = preview_of(cmd)
    assert SECRET not in repr(preview) + effect_diff(preview)
    assert not preview.is_complete and limits_of(preview).keys() & {"secret", "hidden"}


def test_other_commands_are_previewed_as_usual(work, preview_of):
    preview = preview_of(
        "ls -l app ~; [ -f app/.env ] && mv plain p; echo k > ~/new.key; cat ~/new.key; rm ~/new.key"
    )
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)
    assert summary(preview.changes, work) == ["moved plain -> p"]
