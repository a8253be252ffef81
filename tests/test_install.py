"""Installed away from the checkout, it does its main job."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.endpoint import run
from support.program import bash_agent

from bash_agent.origin import install_line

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


@pytest.mark.parametrize(
    ("machine", "release", "version", "has_wheel"),
    [
        ("x86_64", "6.8.0-1014-aws", "#15-Ubuntu SMP Thu Aug  8 19:13:06 UTC 2024", True),
        ("aarch64", "6.1.0-17-arm64", "#1 SMP Debian 6.1.69-1 (2023-12-30)", True),
        ("armv7l", "6.1.21-v7+", "#1642 SMP Mon Apr  3 17:20:52 BST 2023", False),
        ("arm64", "22.1.0", "Darwin Kernel Version 22.1.0: Sun Oct  9 20:15:09 PDT 2022", True),
        ("arm64", "21.6.0", "Darwin Kernel Version 21.6.0: Mon Aug 22 20:19:52 PDT 2022", False),
        ("x86_64", "20.6.0", "Darwin Kernel Version 20.6.0: Mon Aug 30 06:12:21 PDT 2021", False),
    ],
)
def test_only_llama_cpp_is_left_out_where_it_has_no_wheel(machine, release, version, has_wheel):
    system = {"platform_machine": machine, "platform_release": release, "platform_version": version}
    needs = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    left_out = [need.name for need in needs if need.marker and not need.marker.evaluate(system)]
    assert left_out == ([] if has_wheel else ["xllamacpp"])


@pytest.mark.usefixtures("plain_loop")
@pytest.mark.parametrize("model", ["local", "local:own.gguf"])
def test_without_llama_cpp_the_embedded_model_says_why_and_the_rest_works(model, endpoint, work, tmp_path):
    (work / "own.gguf").write_bytes(b"GGUF")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['xllamacpp'] = None")
    without = {"PYTHONPATH": str(tmp_path), "HF_ENDPOINT": endpoint.url}
    done = bash_agent("-p", "hi", "--model", model, env=without)
    assert done.returncode == 1 and "macOS 13 or later" in done.stderr and "Downloading" not in done.stderr
    endpoint.play("Hello.")
    assert bash_agent("-p", "hi", env=without).stdout == "Hello.\n"


@pytest.mark.parametrize(
    ("url", "commit", "source"),
    [
        ("https://example.invalid/a.git", "c0ffee", "git+https://example.invalid/a.git@c0ffee"),
        ("https://me:token@example.invalid/a.git", "c0ffee", "git+https://example.invalid/a.git@c0ffee"),
        ("ssh://git@example.invalid/a.git", "c0ffee", "git+ssh://git@example.invalid/a.git@c0ffee"),
        ("file:///home/me/a", "c0ffee", "git+URL"),
        ("file:///home/me/a", None, "git+URL"),
    ],
)
def test_the_install_line_names_a_source_that_another_machine_can_reach(
    url, commit, source, tmp_path, monkeypatch
):
    (record := tmp_path / "bash_agent-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: bash-agent\nVersion: 1\n")
    kind = {"vcs_info": {"vcs": "git", "commit_id": commit}} if commit else {"dir_info": {}}
    (record / "direct_url.json").write_text(json.dumps({"url": url, **kind}))
    monkeypatch.syspath_prepend(tmp_path)
    assert install_line() == f"pipx install {source}"
