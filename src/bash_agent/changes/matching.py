"""Which lines two texts share, in about linear time.

The answer is a longest common subsequence, unless a long text of mostly repeated lines is changed in many
places. It may then be shorter, which makes a diff longer but never wrong.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

Pairs = list[tuple[int, int]]
"""The index of each shared line in the old text and in the new, both ascending."""

_MAX_TABLE_BITS = 1 << 28
_MAX_TABLE_SIDE = 1 << 15
_WINDOW = 4096
_MAX_STEPS = 300_000


def shared_lines(old: Sequence[bytes], new: Sequence[bytes]) -> Pairs:
    common = set(old) & set(new)
    old_at, new_at = ([n for n, line in enumerate(side) if line in common] for side in (old, new))
    pairs = _match([old[n] for n in old_at], [new[n] for n in new_at], anchor=True)
    return [(old_at[i], new_at[j]) for i, j in pairs]


def _match(old: list[bytes], new: list[bytes], *, anchor: bool) -> Pairs:
    head = _equal_run(old, new, 0, 0)
    tail = _equal_run(old[head:][::-1], new[head:][::-1], 0, 0)
    old_end, new_end = len(old) - tail, len(new) - tail
    old, new = old[head:old_end], new[head:new_end]
    if not old or not new:
        middle = []
    elif len(old) * len(new) <= _MAX_TABLE_BITS and max(len(old), len(new)) <= _MAX_TABLE_SIDE:
        middle = _longest(old, new)
    else:
        anchors = _anchors(old, new) if anchor else []
        middle = _between(anchors, old, new) if anchors else []
        # A few unique lines that have moved would pull all the others apart.
        if 2 * len(anchors) < min(len(old), len(new)):
            shortest = _with_few_changes(old, new) if anchor else None
            middle = max(middle, shortest or _by_windows(old, new), key=len)
    return [
        *((n, n) for n in range(head)),
        *((head + i, head + j) for i, j in middle),
        *((old_end + n, new_end + n) for n in range(tail)),
    ]


def _equal_run(old: list[bytes], new: list[bytes], i: int, j: int) -> int:
    run, most = 0, min(len(old) - i, len(new) - j)
    while run < most and old[i + run] == new[j + run]:
        run += 1
        # Slices are compared many times as fast.
        while run % 16 == 0 and run < most and old[i + run : i + run + 64] == new[j + run : j + run + 64]:
            run += 64
    return min(run, most)


def _longest(old: list[bytes], new: list[bytes]) -> Pairs:
    """The usual table, with each row as one integer. A clear bit marks a column where the length grows."""
    columns: dict[bytes, int] = {}
    for j, line in enumerate(new):
        columns[line] = columns.get(line, 0) | 1 << j
    row = full = (1 << len(new)) - 1
    rows = []
    for line in old:
        matched = row & columns.get(line, 0)
        rows.append(row := ((row + matched) | (row ^ matched)) & full)
    pairs, i, j = [], len(old) - 1, len(new) - 1
    while i >= 0 and j >= 0:
        if old[i] == new[j]:
            pairs.append((i, j))
            i, j = i - 1, j - 1
        elif rows[i] >> j & 1:
            j -= 1
        else:
            i -= 1
    return pairs[::-1]


def _with_few_changes(old: list[bytes], new: list[bytes]) -> Pairs | None:
    """Myers's algorithm, or None if it takes too long. Diagonal k holds the pairs with i - j == k."""
    furthest, steps = {1: 0}, 0
    rounds: list[dict[int, tuple[int, int, int]]] = []
    while steps < _MAX_STEPS:
        changes = len(rounds)
        rounds.append({})
        for k in range(-changes, changes + 1, 2):
            adds = k == -changes or (k != changes and furthest[k - 1] < furthest[k + 1])
            start = furthest[k + 1] if adds else furthest[k - 1] + 1
            furthest[k] = end = start + max(_equal_run(old, new, start, start - k), 0)
            rounds[-1][k] = start, end, k + 1 if adds else k - 1
            steps += 1 + (end - start) // 64
            if end >= len(old) and end - k >= len(new):
                pairs: Pairs = []
                diagonal = k
                for earlier in reversed(rounds):
                    start, end, came_from = earlier[diagonal]
                    pairs += [(i, i - diagonal) for i in reversed(range(start, end))]
                    diagonal = came_from
                return pairs[::-1]
    return None


def _anchors(old: list[bytes], new: list[bytes]) -> Pairs:
    """The most lines that occur once on each side and keep their order, by patience sorting."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []
    previous: dict[int, tuple[int, int]] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            pile = bisect_left(ends, j)
            ends[pile : pile + 1] = [j]
            previous[j] = i, ends[pile - 1] if pile else -1
    pairs, last = [], ends[-1] if ends else -1
    while last >= 0:
        i, earlier = previous[last]
        pairs.append((i, last))
        last = earlier
    return pairs[::-1]


def _between(anchors: Pairs, old: list[bytes], new: list[bytes]) -> Pairs:
    pairs: Pairs = []
    i = j = 0
    for old_end, new_end in [*anchors, (len(old), len(new))]:
        if i < old_end and j < new_end:
            pairs += [(i + a, j + b) for a, b in _match(old[i:old_end], new[j:new_end], anchor=False)]
        pairs.append((old_end, new_end))
        i, j = old_end + 1, new_end + 1
    return pairs[:-1]


def _by_windows(old: list[bytes], new: list[bytes]) -> Pairs:
    pairs: Pairs = []
    i = j = 0
    while i < len(old) and j < len(new):
        if run := _equal_run(old, new, i, j):
            found = [(n, n) for n in range(run)]
        else:
            # Matched from the far end, so that each line takes its nearest partner.
            first, second = old[i : i + _WINDOW][::-1], new[j : j + _WINDOW][::-1]
            found = [(len(first) - 1 - a, len(second) - 1 - b) for a, b in _longest(first, second)][::-1]
            # Those near the window's edge were chosen without seeing what follows.
            found = [pair for pair in found if max(pair) < _WINDOW * 3 // 4] or found
        pairs += [(i + a, j + b) for a, b in found]
        a, b = found[-1] if found else (0, 0)
        is_stuck = not run and max(a, b) < _WINDOW // 8
        i, j = (i + _WINDOW // 8, j + _WINDOW // 8) if is_stuck else (i + a + 1, j + b + 1)
    return pairs
