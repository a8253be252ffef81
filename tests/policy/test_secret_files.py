import pytest

from bash_agent.policy.secret_shapes import MASK

SECRET = r"""
cat .env
cat app.env
head -1 ./src/../.env
cat .e*
cat .en[v]
cat *
cat notes
cat {a.txt,.env}
cat < .env
echo "$(< .env)"
while read -r line; do echo "$line"; done < .env
f=.env; cat $f
for f in .*; do cat "$f"; done
cat $(echo .env)
echo .env | xargs cat
ls -A | xargs cat
grep KEY .env
grep -f .env a.txt
grep -r KEY .
grep -rl KEY . | xargs cat
rg --hidden KEY
sed -n p .env
sed 'r .env' a.txt
awk 1 .env
awk 'BEGIN {while ((getline l < ".env") > 0) print l}'
jq -R . .env
jq --rawfile x .env -n '$x'
base64 .env
sha256sum .env
diff a.txt .env
diff --from-file=.env a.txt
dd if=.env
find . -name .env -exec cat {} \;
find . -type f -print0 | xargs -0 grep KEY
find keys -type f -execdir cat {} +
git show HEAD:.env
git diff -- .env
git log -p -- '*.env'
git blame .env
cat ~/.ssh/id_ed25519
cd ~/.ssh && cat deploy
cat ~/.aws/credentials ~/.netrc
cat /proc/self/environ
cat /etc/shadow
cp .env plain.txt
cp -t src .env
cp --target-directory=src a.txt .env
tar czf all.tgz .
""".strip().splitlines()

HARMLESS = r"""
ls -la .env
stat .env
test -f .env && echo there
find . -name .env
echo .env
cat .env.example
cat ~/.ssh/id_ed25519.pub ~/.ssh/config
cat *.txt src/*
grep .env a.txt
grep -r KEY src
grep -rn KEY . --include='*.py'
grep -rl KEY .
rg KEY -g '*.{py,txt}'
jq .api.key a.txt
find . -name '*.py' -exec cat {} +
find . \( -name '*.py' -o -name '*.txt' \) | xargs grep KEY
find . -name .git -prune -o -name '*.py' -print | xargs cat
find . -type f | xargs wc -l
git log --oneline -- .env
""".strip().splitlines()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    for name in (".env", ".env.example", "app.env", "a.txt", "src/main.py", "keys/server.key"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("KEY=1\n")
    (folder / "notes").symlink_to(".env")
    return folder


@pytest.mark.parametrize("cmd", SECRET)
def test_reading_a_secret_file_is_asked_about(folder, judge_in, cmd):
    judgement = judge_in(folder, cmd)
    assert (judgement.verdict, judgement.sensitive, judgement.grants) == ("confirm", True, ())
    assert "secret" in judgement.reason


@pytest.mark.parametrize("cmd", HARMLESS)
def test_working_beside_one_is_not(folder, judge_in, cmd):
    judgement = judge_in(folder, cmd)
    assert judgement.verdict == "read_only", judgement.reason


def test_a_long_loop_does_not_lose_sight_of_one(folder, judge_in):
    for number in range(100):
        (folder / "src" / f"{number}.py").touch()
    cmd = 'for f in src/*; do sed -n 1p "$f" < "$f"; done'
    assert judge_in(folder, cmd).verdict == "read_only"
    (folder / "src" / "z.pem").touch()
    assert judge_in(folder, cmd).sensitive


@pytest.mark.parametrize(
    "cmd",
    [
        f"echo 'KEY={MASK}' > .env",
        f"cat > new <<'EOF'\nKEY={MASK}\nEOF",
        f"sed -i 's/x/{MASK}/' a.txt",
        f"printf %s '{MASK}' | tee -a a.txt",
        f"python3 -c \"open('x', 'w').write('{MASK}')\"",
        'echo "$SAVED" > new',
    ],
)
def test_writing_a_mask_is_denied(folder, judge_in, cmd):
    judgement = judge_in(folder, cmd, variables={"SAVED": f"KEY={MASK}"})
    assert judgement.verdict == "denied"
    assert "put in by hand" in judgement.reason


def test_searching_for_a_mask_is_not(folder, judge_in):
    assert judge_in(folder, f"grep -F '{MASK}' a.txt").verdict == "read_only"
    assert judge_in(folder, f"grep -F '{MASK}' .env").verdict == "confirm"
