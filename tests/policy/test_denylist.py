"""By verdict only: none of these commands is ever run."""

import pytest

from bash_agent.policy.guard import Guard

DENIED = """
rm -rf /
rm -fr /*
rm -r --no-preserve-root //
rm --recursive --force /usr
/bin/rm -Rf ~
rm ~/ -rf
rm -rf "$HOME"
rm -rf ${HOME:?}/*
rm -rf "${HOME%/}"/.
rm -rf ..
rm -rf ~/..
rm -rf ~/{*,.*}
rm -rf "$UNSET/"*
rm -r "$CARRIED"
D=~; rm -r "$D"
export D=$HOME; rm -r $D
rm -rf "$(echo ~)"
rm -rf "$(dirname "$PWD")"
cd ~ && rm -rf *
cd; rm -rf ./*
cd /; rm -rf .
cd src && cd ../.. && rm -rf *
for d in build ~; do rm -rf "$d"; done
wipe() { rm -rf "$1"; }; wipe ~
sudo rm -rf /
sudo -u root env A=1 nice rm -rf /etc
bash -c 'rm -rf ~'
sudo sh -ec "cd / && rm -rf *"
sh -c 'rm -rf "$1"' _ ~
su -c 'rm -rf /'
eval 'rm -rf ~'
echo 'rm -rf /' | sh
c=rm; $c -rf /
ls $(rm -rf ~)
find / -delete
find ~ -type f -exec rm {} +
find ~ -mindepth 1 | xargs rm -rf
mv ~ /tmp/gone
chmod -R 777 /
chown -R nobody /etc
mkfs.ext4 /dev/sda1
sudo mkfs -t xfs /dev/nvme0n1
wipefs -a /dev/sdb
diskutil eraseDisk APFS x disk2
dd if=/dev/zero of=/dev/sda bs=1M
cat image > /dev/mmcblk0
cd /dev; echo x | tee vda
shred /dev/sda
cp image /dev/rdisk2
:(){ :|:& };:
bomb() { bomb & bomb; }; bomb
""".strip().splitlines()

ORDINARY = """
rm -rf build node_modules
rm -rf *
rm -rf ./* .cache
rm -rf ~/project/logs ~/.cache/*
rm -rf ~/*.tmp
rm -rf /tmp/build-1 /var/tmp/x /usr/local/lib/x
rm -rf '~'
rm -rf "$UNSET"
rm -rf "${UNSET:?}"/*
rm -rf "$(mktemp -d)"/*
rm -f ~/a.txt
cd ~ && rm -rf old
cd ~; mkdir x && cd x && rm -rf *
(cd ~); rm -rf *
D=~; D=build; rm -rf $D
source setup.sh; rm -rf "$OUT"/*
clean() { rm -rf "$1"/*; }
find ~ -name '*.pyc' -delete
find ~ -type d -empty -delete
find / -name core | xargs rm
find . -delete
mv ~/* ~/project/
chmod -R go-w ~
mkfs.ext4 disk.img
wipefs /dev/sda
dd if=/dev/sda of=backup.img
dd if=/dev/zero of=/dev/null count=1
echo 'rm -rf /' > notes.txt
git commit -m 'rm -rf /'
walk() { for d in "$1"/*; do walk "$d" | cat; done; }
""".strip().splitlines()


@pytest.mark.parametrize("cmd", DENIED)
def test_denied_whatever_is_allowed(judge, project, cmd):
    judgement = judge(cmd, Guard(allow=["*"]), {"CARRIED": str(project.parent)})
    assert (judgement.verdict, judgement.parses, judgement.grants) == ("denied", True, ())


@pytest.mark.parametrize("cmd", ORDINARY)
def test_ordinary_work_is_not_denied(judge, cmd):
    judgement = judge(cmd)
    assert judgement.verdict != "denied", judgement.reason


def test_a_link_to_the_home_folder(tmp_path, judge_in):
    (work := tmp_path / "work").mkdir()
    (work / "link").symlink_to(tmp_path)
    verdicts = [judge_in(work, f"rm -rf {path}").verdict for path in ("link", "link/", "link/*")]
    assert verdicts == ["confirm", "denied", "denied"]


def test_the_home_folder_of_another_machine(judge):
    assert judge("rm -rf ~", variables={"HOME": "/srv/me"}, remote=True).verdict == "denied"


@pytest.mark.parametrize(
    ("cmd", "denied"),
    [
        ("git push", True),
        ("git -C src --no-pager push origin", True),
        ("ls | xargs /usr/bin/curl", True),
        ("bash -c 'git push'", True),
        ("git reset HEAD --hard", True),
        ("git reset HEAD", False),
        ("git log push", False),
        ("echo curl", False),
    ],
)
def test_the_users_own_entries(judge, cmd, denied):
    guard = Guard(deny=["git push", "curl", "git reset --hard"], allow=["*"])
    assert (judge(cmd, guard).verdict == "denied") == denied
