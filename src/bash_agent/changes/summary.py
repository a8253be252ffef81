"""Changes sorted by what they mean. The screen and the model's account are both worded from this."""

import os
from collections import defaultdict
from collections.abc import Iterable

from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.git.facts import Fact

STEERING = {"hook": "git hook", "config": "git config"}


class Summary:
    def __init__(self, changes: Iterable[Change], workspace: str) -> None:
        self.files: list[Change] = []
        self.discarded: list[Change] = []
        """Files that git put back, over changes that it does not hold."""
        self.steering: list[Change] = []
        """Git's hooks and config, which decide what later commands run."""
        self.generated: list[Change] = []
        facts: dict[str, list[Fact]] = defaultdict(list)
        for change in changes:
            if change.role == "git":
                facts[change.root] += change.facts
            elif change.is_folded(workspace):
                self.generated.append(change)
            elif change.role in STEERING:
                self.steering.append(change)
            elif change.role == "uncommitted" and change.kind == "modified":
                self.discarded.append(change)
            else:
                self.files.append(change)
        is_all = not (self.files or self.discarded or self.steering)
        self.git = [(_place(root, workspace), told) for root, told in facts.items() if told or is_all]
        """Each repository and what happened to it, which may be nothing. The workspace's own has no name."""

    @property
    def generated_roots(self) -> list[str]:
        """With a slash after a folder."""
        roots = {each.root + "/" * (each.is_folder or each.path != each.root) for each in self.generated}
        return sorted(roots, key=lambda root: (root.rstrip("/").count("/"), root))

    def generated_words(self, *, past: bool) -> str:
        """Such as "writes 3 and removes 1 cached or ignored files"."""
        files = [each for each in self.generated if not each.is_folder] or self.generated
        removed = sum(each.kind == "deleted" for each in files)
        verbs = ("wrote", "removed") if past else ("writes", "removes")
        counts = zip(verbs, (len(files) - removed, removed), strict=True)
        noun = "folder" if files[0].is_folder else "file"
        told = " and ".join(f"{verb} {number:,}" for verb, number in counts if number)
        return f"{told} cached or ignored {noun}{'s' * (len(files) > 1)}"


def is_real_loss(change: Change) -> bool:
    return change.is_loss and change.role != "recoverable"


def _place(repository: str, workspace: str) -> str:
    top = os.path.dirname(repository) if repository.endswith("/.git") else repository
    return "" if places.within(workspace, top) else top
