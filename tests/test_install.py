"""Installed away from the checkout, it does its main job."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support.endpoint import run
from support.program import bash_agent

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job(source, endpoint, terminal, work, tmp_path, need):
    copy, environment = tmp_path / "copy", tmp_path / "environment"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "git":
        need("git")
        commit = (
            "git init -q && git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm all"
        )
        subprocess.run(commit, shell=True, cwd=copy, check=True)
    subprocess.run(
        [*pip, "wheel", *offline, "-w", tmp_path, f"git+file://{copy}" if source == "git" else copy],
        check=True,
    )
    shutil.rmtree(copy)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    subprocess.run([*pip, "--python", environment, "install", *offline, *tmp_path.glob("*.whl")], check=True)
    # The dependencies are lent from this environment, without its link to the checkout.
    (next(environment.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    (environment / "bin/shfmt").symlink_to(Path(sysconfig.get_path("scripts"), "shfmt"))

    program = str(environment / "bin/bash-agent")
    where = bash_agent(
        "-c", "import bash_agent; print(bash_agent.__file__)", program=environment / "bin/python"
    )
    assert where.stdout.startswith(str(environment))
    endpoint.play(run("echo hi | tee made"), "Made it.")
    assert (
        terminal(program=program).ask("go").answer("y").shows("Made it.").ask("/undo").shows("Undid").quit()
        == 0
    )
    assert endpoint.results()[0]["stdout"] == "hi\n" and list(work.iterdir()) == []
    assert "complete" in bash_agent("init", "bash", program=program).stdout
