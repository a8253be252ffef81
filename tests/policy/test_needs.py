"""What a command plainly needs beyond the sandbox. Nothing here is run."""

import subprocess

import pytest

from bash_agent.core import Need


@pytest.mark.parametrize(
    ("cmd", "subject"),
    [
        ("pip install requests", "pip install"),
        ("python3 -m pip -q install -r requirements.txt", "pip install"),
        ("python3 -m venv v && v/bin/pip3 install flask 2>&1 | tail -1", "pip install"),
        ("cd src && timeout 60 npm ci", "npm ci"),
        ("bash -c 'uv pip install ruff'", "uv pip install"),
        ("cargo add serde", "cargo add"),
        ("go mod download", "go mod download"),
        ("git push -u origin main", "git push"),
        ("git -C src fetch", "git fetch"),
        ("git clone --depth 1 https://example.invalid/a.git", "git clone"),
        ("git clone git@example.invalid:a/b.git", "git clone"),
        ("curl -fsSL https://example.invalid/$name -o a.zip", "curl"),
        ("curl -s example.invalid", "curl"),
        ("curl http://localhost.example.invalid", "curl"),
        ("curl http://localhost@example.invalid", "curl"),
        ("wget -qO- http://192.0.2.1/", "wget"),
        ("git submodule update --init", "git submodule"),
    ],
)
def test_a_client_is_known_but_its_hosts_are_left_to_the_sandbox(judge, cmd, subject):
    assert (judge(cmd).clients, judge(cmd).needs) == ((subject,), ())


@pytest.mark.parametrize(
    ("cmd", "need"),
    [
        ("ssh -p 2222 me@box uptime", Need("outside", "ssh")),
        ("rsync -a src/ box:/srv", Need("outside", "rsync")),
        ("ping -c 1 example.invalid", Need("network", "ping")),
        ("dig example.invalid", Need("network", "dig")),
        ("npm publish", Need("network", "npm publish")),
    ],
)
def test_what_an_allowed_host_is_not_enough_for(judge, cmd, need):
    assert judge(cmd).needs == (need,)


@pytest.mark.parametrize(
    ("cmd", "path"),
    [
        ("echo x >> ~/.bashrc", "~/.bashrc"),
        ("echo x | tee /etc/motd.d/a", "/etc/motd.d/a"),
        ("cat > /etc/app/$name.conf$(ls)", "/etc/app"),
        ("cp a.txt ../copy", "~/copy"),
        ("cp -t /opt/app a.txt b.txt", "/opt/app"),
        ("mv ~/Downloads/a.pdf .", "~/Downloads/a.pdf"),
        ("cd /opt && rm -r app", "/opt/app"),
        ("mkdir -p /opt/app/logs", "/opt/app/logs"),
        ("ln -s $PWD/a.txt ~/a", "~/a"),
        ("chmod 600 ~/notes", "~/notes"),
        ("sed -i.bak '/x/d' /etc/passwd", "/etc/passwd"),
        ("tar xf docs.tar -C /opt", "/opt"),
        ("find /var/log -name '*.gz' -delete", "/var/log"),
        ("curl -o ~/a localhost:8000", "~/a"),
        ("git config --global user.name x", "~/.gitconfig"),
        ("cp setup.sh .git/hooks/pre-commit", "~/project/.git/hooks/pre-commit"),
    ],
)
def test_files_that_the_sandbox_protects(judge, project, cmd, path):
    assert judge(cmd).needs == (Need("files", path.replace("~", str(project.parent))),)


@pytest.mark.parametrize(
    "cmd",
    [
        "sudo ls",
        "apt-get -y install jq",
        "systemctl --user restart app",
        "docker compose up -d",
        "crontab jobs.txt",
        "mount /dev/loop0 empty",
        "npm install -g typescript",
        "sysctl -w vm.swappiness=1",
        "echo 1 > /proc/sys/vm/drop_caches",
    ],
)
def test_running_outside(judge, cmd):
    assert "outside" in [need.kind for need in judge(cmd).needs]


@pytest.mark.parametrize(
    "cmd",
    [
        "./gen /etc/hosts; make install; python3 x.py; npm test; npm run install; cargo build",
        "python3 - <<'E'\nimport os; os.system('sudo pip install x')\nE",
        "cat > run.sh <<'E'\ncurl https://example.invalid\nE",
        "curl -s localhost:8000/a; curl http://127.0.0.1:$((8000 + 1)); curl 'http://[::1]:80'",
        "curl -H 'Origin: https://example.invalid' -d https://example.invalid -o a.json 0.0.0.0:5000",
        "curl $(cat list.txt); curl --cacert ca.crt https://localhost; curl --version; docker --version",
        "ssh localhost cat a:b; nc -l 8000; rsync -a src/ copy/",
        "git clone . /tmp/copy; git clone ../other; git config user.name; git commit -am push",
        "pip install --no-index -f wheels a; pip install dist/a.whl; npm ci --offline; pip list",
        "kill 1234; pkill -f server; source venv/bin/activate; export PATH=$PWD/bin:$PATH",
        "echo x > /tmp/a; touch $TMPDIR/b ~/.cache/c ~/.npm/d; ls 2> /dev/null > /dev/stderr",
        "cp /etc/hosts .; ln -s /etc/hosts h; mkdir -p /usr; sed -i '/etc/d' a.txt; sed p /etc/hosts",
        "rm $(cat list.txt); cd $(cat list.txt) && touch a",
        "cat .env; openssl genrsa -out new.key; apt list; mount",
    ],
)
def test_doubt_means_no_need(judge, cmd):
    judgement = judge(cmd, variables={"TMPDIR": "/var/scratch"})
    assert (judgement.parses, judgement.needs, judgement.clients) == (True, (), ())


def test_a_secret_file_is_needed_only_if_it_is_named(tmp_path, judge_in):
    (tmp_path / ".env").touch()
    for cmd in ("cat .env", "source .env", "python3 x.py < .env", "curl -d @.env localhost"):
        assert judge_in(tmp_path, cmd).needs == (Need("secrets", str(tmp_path / ".env")),)
    assert judge_in(tmp_path, "grep -r x .").needs == ()


def test_the_workspace_counts_and_not_the_current_folder(project, judge_in):
    assert judge_in(project / "src", "touch ../a", workspace=str(project)).needs == ()


def test_a_link_is_written_through_but_removed_by_itself(tmp_path, judge_in):
    (tmp_path / "link").symlink_to("/opt/file")
    assert judge_in(tmp_path, "echo x > link").needs == (Need("files", "/opt/file"),)
    assert judge_in(tmp_path, "rm link").needs == ()


@pytest.mark.parametrize(
    ("url", "push", "fetch"),
    [
        ("https://example.invalid/a", ["git push"], ["git fetch"]),
        ("/srv/a.git", [Need("files", "/srv/a.git")], []),
        ("mirror.git", [], []),
    ],
)
def test_a_remote_is_judged_by_its_url(tmp_path, judge_in, url, push, fetch):
    subprocess.run(f"git init -q && git remote add origin {url}", shell=True, cwd=tmp_path, check=True)
    judged = [judge_in(tmp_path, cmd) for cmd in ("git push", "git fetch origin")]
    assert [[*each.clients, *each.needs] for each in judged] == [push, fetch]
