import random
import subprocess

import pytest
from effects.trees import sh
from support.program import bash_agent

from bash_agent.changes import matching
from bash_agent.changes.compare import compare
from bash_agent.changes.delta import Delta
from bash_agent.changes.diffs import sketch, with_short_diffs, with_whole_diffs
from bash_agent.changes.versions import read_version
from bash_agent.core import Change, Detail, Diff
from bash_agent.wording.effects import diff_name, unified_diff


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


class Pairs(Delta):
    """Files by name, each with its old and its new content."""

    def __init__(self, pairs):
        self._contents = {f"/w/{name}": pair for name, pair in pairs.items()}
        file = read_version(__file__)
        self.before, self.after = (
            {path: file._replace(size=len(pair[side])) for path, pair in self._contents.items()}
            for side in (0, 1)
        )

    def read(self, path, limit, *, new):
        return self._contents[path][new][:limit]

    def same_content(self, old_path, new_path):
        return self._contents[old_path][0] == self._contents[new_path][1]

    def origins(self, new_path):
        return ()


def added_and_removed(diff):
    signs = [line[0] for hunk in diff.hunks for line in hunk.lines]
    return signs.count("+") + diff.added_left_out, signs.count("-") + diff.removed_left_out


def counts(old, new):
    delta = Pairs({"f": (old, new)})
    [change] = with_short_diffs([Change("modified", "/w/f", details=(Detail("content"),))], delta, "/w")
    return added_and_removed(change.diff or Diff())


def edited_pair(chance):
    words = [*map(str, range(chance.choice([1, 2, 5, 40, 5000]))), "", "-- a/f", "\r", "@@ -1 +1 @@"]
    old = chance.choices(words, k=chance.choice([0, 1, 8, 60, 400]))
    new = old[:]
    for _ in range(chance.choice([1, 3, 30])):
        at, other = (chance.randint(0, len(new)) for _ in range(2))
        pieces = [[], chance.choices(words, k=chance.randint(1, 30)), new[other : other + 20]]
        new[at : at + chance.choice([0, 1, 25])] = chance.choice(pieces)
    return [text(side)[: chance.choice([None, None, -1])] for side in (old, new)]


@pytest.mark.parametrize("table_bits", [1 << 28, 16], ids=["short", "as_if_long"])
def test_a_diff_applies_with_patch(table_bits, work, need, monkeypatch):
    need("patch")
    monkeypatch.setattr(matching, "_MAX_TABLE_BITS", table_bits)
    monkeypatch.setattr(matching, "_WINDOW", 16)
    monkeypatch.setattr(matching, "_MAX_STEPS", 200)
    pairs = {str(seed): edited_pair(random.Random(seed)) for seed in range(300)}
    delta = Pairs(pairs)
    for name, (old, _) in pairs.items():
        (work / name).write_bytes(old)
    diff = unified_diff(with_whole_diffs(compare(delta), delta, "/w"), "/w").encode()
    done = subprocess.run(["patch", "-p1", "--binary", "-F0"], input=diff, cwd=work, capture_output=True)
    assert done.returncode == 0 and b"offset" not in done.stdout
    assert [name for name, (_, new) in pairs.items() if (work / name).read_bytes() != new] == []


def test_a_diff_is_as_short_as_any(work, need):
    need("diff")
    for seed in range(60):
        old, new = edited_pair(random.Random(seed))
        (work / "old").write_bytes(old), (work / "new").write_bytes(new)
        found = subprocess.run(["diff", "--minimal", "old", "new"], cwd=work, capture_output=True).stdout
        signs = [line[:1] for line in found.split(b"\n")]
        assert counts(old, new) == (signs.count(b">"), signs.count(b"<")), seed


@pytest.mark.parametrize(
    "cmd",
    [
        "sed -i '1i header' f",
        "seq -f 'row %g' 2500 > f",
        "sed -i '0~7d; 0~11s/$/x/' f long",
        "sed -i '1d; $a 1' long",
        "sed -i '1d; $a once' same",
        "sed -i '0~1000d' same",
        "for n in {1..40}; do seq 5000 5300 > part$n; done",
    ],
)
def test_the_counts_are_those_of_git(cmd, work, rehearse, git):
    sh("seq 3000 > f; seq 150000 > long; (echo once; yes $'a\\nb\\nc' | head -200000) > same", work)
    sh("for n in {1..40}; do seq 300 > part$n; done", work)
    git("init -q"), git("add .")
    changes = rehearse(cmd).changes
    sh(cmd, work)
    expected = {
        "{}\t{}\t{}".format(*added_and_removed(each.diff), diff_name(each, str(work)))
        for each in changes
        if each.diff
    }
    assert expected == set(git("diff --numstat").splitlines())
    assert not any(each.diff.missing for each in changes if each.diff)


@pytest.mark.parametrize("words", [2, 1000])
def test_the_largest_shuffled_files_are_compared_whole(words):
    chance = random.Random(words)
    size = 2**20 // len(f"{words - 1}\n")
    added, removed = counts(*(text(chance.choices(range(words), k=size - less)) for less in (5, 0)))
    assert added - removed == 5 and 0 < added < size


def test_lines_that_differ_only_in_invalid_bytes_differ():
    assert counts(b"caf\xe9\n", b"caf\xe8\n") == (1, 1)


@pytest.mark.parametrize("cmd", ["sed -i 1d small large", "sed -i 1d small many*"])
def test_a_count_that_leaves_files_out_says_so(cmd, work, need):
    need("bwrap")
    sh("seq 3 > small; seq 300000 > large; for n in {1..120}; do seq 3 > many$n; done", work)
    sh("seq 100 > small", work)
    assert "  at least " in bash_agent("preview", cmd.replace("1d", "1,50d")).stdout


def test_a_long_sketch_shows_only_what_changes():
    old = text(range(3000)).decode()
    assert [line for line in sketch(old, f"top\n{old}").split("\n") if line[0] != " "] == ["+top"]
