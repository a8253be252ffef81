"""The real apt, with a package database of the test's own. Nothing here runs it other than in a preview."""

import pytest

PACKAGES = {"calc": "", "calc-doc": "Depends: calc\n", "plot": "Depends: calc\n", "other": ""}


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch, need):
    need("apt-get", "apt")
    for folder in ("lists/partial", "parts"):
        (tmp_path / folder).mkdir(parents=True)
    entry = "Package: {}\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n{}"
    installed = (
        entry.format(name, f"{more}Status: install ok installed\n\n") for name, more in PACKAGES.items()
    )
    (tmp_path / "status").write_text("".join(installed))
    offered = {"new": "Depends: lib\nConflicts: other\n", "lib": ""}
    (tmp_path / "lists/_offered_._Packages").write_text(
        "".join(
            entry.format(name, f"{more}Filename: {name}.deb\nSize: 1\n\n") for name, more in offered.items()
        )
    )
    (tmp_path / "sources.list").write_text("deb [trusted=yes] file:/offered ./\n")
    settings = {
        "State::status": "status",
        "State::lists": "lists",
        "Cache": ".",
        "State::extended_states": "states",
    }
    settings |= {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "parts", "Etc::parts": "parts"}
    (tmp_path / "apt.conf").write_text(
        "".join(f'Dir::{key} "{tmp_path}/{name}";\n' for key, name in settings.items())
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))


@pytest.mark.also_as_root
@pytest.mark.parametrize(
    "cmd",
    [
        "apt-get remove -y calc",
        "sudo apt remove calc",
        "sudo -E DEBIAN_FRONTEND=noninteractive /usr/bin/apt-get -qq purge calc",
        "/usr/bin/apt-get remove $(echo calc)",
        "echo calc | xargs sudo -u root apt-get -y remove",
    ],
)
def test_what_else_is_removed_is_in_capitals(preview, cmd):
    shown = preview(cmd)
    assert "CANNOT BE UNDONE; this is apt's own simulation ALSO REMOVES 2 packages: calc-doc, plot" in shown
    assert "REMOVES 1 package" in shown


def test_an_install_behind_an_update(preview):
    shown = preview("sudo apt-get update && sudo apt-get install -y new")
    assert (
        "ALSO REMOVES 1 package: other installs 2 packages: lib, new" in shown
        and "before their update" in shown
    )
    assert "CANNOT BE PREVIEWED" not in shown
    (impact,) = preview.json("apt install new")["beyond"]
    assert [(each["kind"], each["items"]) for each in impact["facts"]][1] == ("installed", ["lib", "new"])


def test_nothing_is_claimed_that_the_simulation_has_not_said(preview):
    assert "the simulation fails: Unable to locate package nope" in preview("sudo apt-get install nope")
    assert "install and remove nothing" in preview("sudo apt-get install calc")
    assert "REMOVES" not in preview("sudo apt-get -s remove calc")
    for cmd in (
        "sudo apt-get update",
        "sudo apt-get remove other && sudo rm /etc/hostname",
        "sudo dnf remove calc",
    ):
        assert preview(cmd).startswith("CANNOT BE PREVIEWED OR UNDONE")
