import pytest
from support.program import bash_agent


@pytest.fixture(autouse=True)
def quick_starts(plain_loop):
    """The loop runs on the near machine alone."""


@pytest.fixture
def far(ssh, tmp_path, work):
    """An ssh target with bash-agent, and a workspace there that is not the launch folder."""
    ssh.install()
    ssh.folder = tmp_path / "there"
    ssh.folder.mkdir()
    (ssh.folder / "a.txt").write_text("one\n")
    ssh.flags = ["--target", ssh.name, "--workspace", ssh.folder]
    ssh.run = lambda command, *words, **options: bash_agent(command, *ssh.flags, *words, **options)
    return ssh
