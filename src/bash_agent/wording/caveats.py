"""Each kind of caveat, and its sentence."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

from bash_agent.changes import places
from bash_agent.core import Caveat, Need
from bash_agent.wording.text import first_few, format_size, near

# `say` fills in the fields. {0} and {1} are subjects as they are.
SENTENCES = {
    "message": "{0}",  # made elsewhere: an error's, or one that an older release stored
    "step": "{number:.0f} ({command})",
    # Why a preview is incomplete.
    "preview.secret": "it uses the secret file {path}, which this preview may not",
    "preview.network": "it needs the network",
    "preview.port": "it talks to a server on localhost:{path}",
    "preview.outside": "it changes {path}, where no preview is possible",
    "preview.socket": "it talks to another program through a socket or FIFO",
    "preview.program": "it runs {path}, which needs rights that a preview does not give",
    "preview.foreign": "it runs a 32-bit program, which cannot be watched",
    "preview.rights": "it {path}, which a preview does not allow",
    "preview.device": "it opens the device {path}, which a preview does not allow",
    "preview.listen": "it listens on port {path}, where the real run may fare otherwise",
    "preview.signal": "it signals other processes",
    "preview.sockets": "it looks at the machine's sockets or network, which a preview cannot see",
    "preview.process": "it looks at other processes, which a preview cannot see",
    "preview.keyboard": "it reads from the keyboard",
    "preview.owner": "it changes {path}, which belongs to another user or group",
    "preview.links": "it changes {path}, which has hard links elsewhere",
    "preview.large": "it reads or rewrites {path}, which is too large for a preview",
    "preview.disk": "it needs more disk space than a preview gets",
    "preview.unmovable": "the move of {path} could not be rehearsed",
    "preview.unlinkable": "a hard link to {path} could not be rehearsed",
    "preview.hidden": "it runs a program that cannot be watched",
    "preview.memory": "it needs more memory than a preview gets",
    "preview.processes": "it starts more processes than a preview allows",
    "preview.time": "it was still running after {number:g} s",
    "preview.jobs": "it leaves background jobs running",
    "preview.daemon": "it leaves background jobs running",
    "preview.give_away": "it gives a file to another user or group, which a preview does not allow",
    "preview.cut_short": "the rehearsal was cut short",
    "preview.failed": "the rehearsal could not be run or read ({0})",
    "preview.nul": "it holds a NUL character",
    "preview.denied": "the command is denied: {0}",
    # What lies beyond both preview and undo.
    "alert.fetches": "cannot be previewed or undone: what it does {causes}",
    "alert.beyond": "CANNOT BE PREVIEWED OR UNDONE: what it does {causes}",
    "alert.beside": "CANNOT BE PREVIEWED OR UNDONE: what else it does {causes}",
    "alert.unseen": "CANNOT BE UNDONE: what it does to {paths}",
    "alert.gaps": "CANNOT BE FULLY UNDONE: {causes}",
    "beyond.network": "over the network",
    "beyond.processes": "to other processes",
    "beyond.system": "to the system",
    "beyond.servers": "through other programs",
    "beyond.other": "to {path}",
    # About an impact.
    "beyond.unsaved": "it cannot be undone, unless the database is saved first",
    "beyond.saved": "it is saved first, as you chose for this project, and can then be undone",
    "beyond.reversible": "undo can take it back, after a yes of its own",
    "beyond.not_found": "the last preview did not reach it",
    "beyond.undo_off": "CANNOT BE UNDONE: undo is off",
    "remote.changed": "it has changed since",
    "remote.unknown": "it may have changed since, as it was not read after the command",
    "remote.failed": "{0}",
    "rows.large": "its rows are not compared: it is larger than {size}",
    "rows.many": "its rows are not compared: more than {number:.0f} databases change",
    "rows.slow": "the rows of {names} are not compared: that would take over {number:.0f} s",
    "rows.unfinished": "its rows are not compared: it is in the middle of a transaction",
    "rows.unread": "its rows are not compared: a version of it cannot be read",
    "rows.failed": "its rows are not compared: {0}",
    "rows.table_failed": "the rows of {0} are not compared: {1}",
    "rows.counted": "{0} differs, and is too large to compare: it had {1} rows, and has {number:,.0f}",
    "push.as_fetched": "that is as of the last fetch",
    "push.unfetched": "nothing was ever fetched from there, so what it has is not known",
    "push.nothing": "as of the last fetch, git pushes nothing to any branch",
    "push.moved_on": "somebody has pushed to {names} since",
    "push.commit_gone": "the commit {0} is neither here nor to be fetched ({1})",
    "push.fetched": "others may have fetched from it meanwhile",
    "postgres.unseen": "CANNOT BE PREVIEWED: what it does there",
    "postgres.cannot_save": "CANNOT BE UNDONE, nor saved first: {causes}",
    "postgres.no_login": "the preview was not told its name and login",
    "postgres.no_program": "{0} is not installed",
    "postgres.old_program": "pg_dump {0} is too old for this server, which needs {1} or later",
    "postgres.too_large": "its {size} is over undo's size budget (--undo-megabytes)",
    "postgres.no_password": "no password was found for it; set PGPASSWORD, or add it to ~/.pgpass",
    "postgres.unchanged": "no row differs, nor does the schema",
    "postgres.differs": "it differs, but in no table's rows",
    "postgres.unread": "it was saved, but could not be compared afterwards",
    "postgres.no_copy": "bash-agent never drops a database",
    "postgres.not_restored": "{0}. For pg_restore, its dump is {1}",
    "postgres.left": "these are not as they were: {names}",
    "apt.lasting": "CANNOT BE UNDONE; this is apt's own simulation",
    "apt.fails": "the simulation fails: {0}",
    "apt.unfinished": "the simulation did not finish in time",
    "apt.nothing": "it would install and remove nothing",
    "apt.old_lists": "that is by the present lists of packages, before their update",
    "apt.apart": "each use of apt is simulated without what the earlier ones do",
    # Why there is a question whatever the mode.
    "warning.not_saved": "NOT SAVED, so a yes goes on without undo for {0}: {causes}",
    "warning.not_utf8": "it holds U+FFFD, the stand-in for text that is not UTF-8: "
    "writing that back destroys the text",
    "warning.mask": "it holds {0}, the stand-in for a secret: writing that back destroys the secret",
    "warning.restless": "its effect keeps changing, so it may differ from this preview",
    "warning.repeats": "what its first run did besides changing files was not rolled back, "
    "and a yes repeats it",
    "warning.budget": "{causes}; a yes saves it all the same",
    "warning.disk": "CANNOT BE UNDONE: {causes}, so a yes runs it without undo",
    "warning.unsaved": "CANNOT BE UNDONE: {causes}",
    "warning.ran_before": "this command was started before, and its outcome is unknown",
    "warning.outdated": "things changed after the last yes, so nothing has run yet",
    "warning.put_off": "the command was rolled back to wait for this answer, and then runs again",
    "warning.jobs_stopped": "the task's background jobs were stopped to wait for this answer",
    "warning.undraftable": "it cannot be drafted, as it needs {needs}",
    "warning.undrafted": "it is not drafted, so a yes runs it for real",
    "warning.beside_draft": "it is not drafted, so a yes runs it for real, without the draft's changes",
    "warning.beyond_draft": "it needs {needs}; its files stay in the draft, but what it sends is real",
    # Why there is one where the mode would let the user expect none.
    "asks.sibling": "an earlier command of this reply did not run",
    "asks.needs": "needs {needs}",
    "asks.shell_changed": "it is trusted, but sandboxed commands have changed the shell",
    "asks.rewritten": "it is trusted, but an unasked command may have rewritten what it runs",
    "asks.job": "it is trusted, but a sandboxed job could rewrite what it runs",
    # How a command is protected.
    "remark.tool": "no preview, and cannot be undone",
    "remark.remote": "no preview, and cannot be undone on {0}",
    "remark.no_wall": "no kernel wall holds it to that on {0}",
    "remark.no_preview": "no preview",
    "remark.no_preview_because": "no preview: {causes}",
    "remark.undo_off": "cannot be undone: undo is off",
    "remark.undoable": "can be undone{until}",
    "remark.only_files": "undo covers only files",
    "remark.snapshot": "not recorded, as {causes}: undo has only a snapshot of the workspace{until}",
    "remark.snapshot_and_named": "not recorded, as {causes}: "
    "undo has only the workspace and what is listed{until}",
    "remark.container": "of what a container changes, undo has only a snapshot of the workspace{until}",
    "remark.network_stays": "what it has done over the network was not rolled back, and may be repeated",
    "remark.unconfined": "a yes runs it outside the sandbox",
    "remark.inherits": "it inherits what sandboxed commands set: {names}",
    "remark.will_be_refused": "sandboxed: the changes outside the workspace will be refused",
    "remark.sandboxed": "sandboxed: writes only in {folders}, {causes}",
    "remark.sandboxed_with_added": "sandboxed: writes only in the added folders and {folders}, {causes}",
    "sandbox.network": "with the whole network",
    "sandbox.hosts": "reaches only allowed hosts",
    "sandbox.no_network": "no network",
    "sandbox.secrets_there": "can read the secret files there",
    "sandbox.secret": "can read {near}",
    "unrecorded.program": "it runs {0}",
    "unrecorded.foreign": "it runs a 32-bit program",
    "unrecorded.daemon": "it starts a daemon",
    # What a running command waits for. {1} says who.
    "held.host": "{1} waits to reach {0}",
    "held.keys": "{1} waits to sign with your {0} keys, which stay outside the sandbox",
    "held.secret": "{1} waits to read the secret file {near}, to sign in or to sign",
    "held.private": "the name {0} leads to that private address",
    "held.sends": "it stays in the sandbox; what it sends or does there cannot be undone",
    "held.sends_else": "it stays in the sandbox; anything else that it does there cannot be undone",
    "held.drafted": "its files stay in the draft, but what it sends is real, and cannot be undone",
    "held.signs_in": "ssh can then sign in there with your keys",
    # What the sandbox tells of a command that stands.
    "news.not_allowed": "The sandbox refused {names}.",
    "news.job_not_allowed": "The sandbox refused a background job {names}.",
    "news.job_waits": "A background job waits for {0}. The question comes during the next command.",
    "news.leads_to": "The name {0} leads to the private address {1}.",
    "news.flags": "That is allowed by starting with {0}.",
    "news.unknown_hosts": "No address was found for {names}.",
    "news.cache": "What the sandbox writes to {near} lasts for this project, in {1}. "
    "The real one is unchanged.",
    "news.passing_cache": "What the sandbox writes to {near} ends with the conversation. "
    "The real one is unchanged.",
    "news.refused": "The sandbox refused {needs}.",
    "news.job_refused": "The sandbox refused a background job {needs}.",
    "news.unsearched": "The sandbox kept the search from {needs}.",
    "news.private_tmp": "{paths} {are} in the sandbox's own /tmp, which ends with the conversation.",
    "news.port": "The sandbox's port {0} is open to this machine at http://localhost:{1}.",
    "news.unanswered": "It waited too long for a host to be allowed. What it did stays in the draft.",
    "news.not_in_draft": "This ran outside the draft, and saw the real files.",
    "news.draft_full": "The draft has reached its cap of {size}, so all that ran in it was stopped. "
    "Removing something, applying it or a larger --draft-megabytes makes room.",
    "news.draft_fills_disk": "The draft has nearly filled the disk, so all that ran in it was stopped.",
    # The same, where only the model needs it.
    "advice.declined": "The user declined {names}.",
    "advice.job_declined": "The user declined a background job {names}.",
    "advice.reason": "Their reason: {0}",
    "advice.stand_ins": "In the sandbox, a lookup of {names} gives a stand-in address, "
    "and does not show that it exists.",
    "advice.no_owners": "In the sandbox, an earlier command's ports show no owner. `jobs -l` gives its PID.",
    "advice.undraftable": "A draft does not give that. If the same command is run again, the user is asked.",
    "advice.undraftable_unattended": "A draft does not give that, so it is left for the user to do later.",
    "advice.applied": "The user has applied the draft, so its changes are real.",
    "advice.unanswered": "Run what is left to do, and the user is asked again.",
    # What a draft may lack. {0} is a command.
    "draft.refused": "`{command}` was refused {1}, so its work may be incomplete",
    "draft.full": "`{command}` was stopped at the draft's cap on disk, so its files may be incomplete",
    "draft.cut_short": "`{command}` has not finished, so its files may be incomplete",
    "draft.half_applied": "an apply was cut short, so some of this may be real; applying again finishes it",
    "draft.outdated": "{paths} changed meanwhile, and will be merged if that is possible",
    # Why a yes came too late.
    "stale.needs_approval": "It now needs approval",
    "stale.warning": "There is a new warning",
    "stale.needs": "What it needs has changed",
    "stale.shell": "The shell's folder, or something that the command names, has changed",
    "stale.draft": "The draft has changed",
    "stale.effect": "The effect has changed",
    # What keeps undo from saving a file, or from recording a command.
    "undo.budget": "saving {changes} ({size}) would take undo past its size budget",
    "undo.disk": "the disk has no room to save {changes}",
    "undo.unreadable": "{changes} cannot be read to be saved",
    "undo.store": "it removes undo's own data",
    "undo.program": "it runs {program}, which cannot be recorded",
    "undo.foreign": "it runs {program}, a 32-bit program, which cannot be recorded",
    "undo.hidden": "it runs {program}, which cannot be watched",
    # What undo will not put back as it was.
    "gap.user": "{paths} {are} another user's, and would come back as yours",
    "gap.group": "{paths} {are} another group's, and would come back as yours",
    "gap.open": "{path} is open in {1} (process {number:.0f})",
    "gap.workspace": "the workspace is too large to save",
    "gap.but_under": "the workspace is too large to save, but for the files under {folder}",
    "gap.but_in": "the workspace is too large to save, but for the files directly in {folder}",
    "gap.budget": "{paths} ({size}) {are} over the size budget",
    "gap.mount": "{paths} {are} on a remote or virtual file system",
    "gap.unreadable": "{paths} {are} unreadable",
    "gap.other_folders": "other folders",
    # What is not in a step.
    "missed.outside": "{paths} {are} outside the snapshot",
    "missed.links": "{paths} {are} changed under hard links that were not found",
    "missed.all": "it ran without undo",
    "missed.part": "not all was recorded: {causes}",
    "missed.step": "{0} was not saved: {causes}",
    # What the store tells after a command.
    "store.unsaved": "{paths} {are} not saved, so that part cannot be undone.",
    "store.in_doubt": "Undo cannot tell whether the command or another program changed {paths}.",
    "store.displaced": "Another program changed {paths} between two of the command's changes. "
    "Undo brings back that version, and `bash-agent kept` has the first.",
    "store.job_refused": "A background job was refused a change: {causes}.",
    "store.nearly_full": "The disk is nearly full, so undo saved only the files that the preview named.",
    "store.unfinished": "{0} The earlier versions are saved, and undo will then find them.",
    "store.removed": "The undo data was removed while the command ran, so it cannot be undone.",
    "store.dropped": "To stay within its size budget, undo dropped {steps}, over a day old.",
    "store.thinned": "To stay within its size budget, undo dropped the generated files and the versions "
    "between steps that it held for {steps}.",
    # These follow the name of a path that undo or redo leaves as it is.
    "doubt.busy": "was open for writing in another program too",
    "doubt.unrecorded": "may be another program's work",
    "doubt.last_trace": "may be all that is left of a file that was not saved",
    "restore.changed": "has changed since",
    "restore.appeared": "has appeared since",
    "restore.too_long": "has changed since, and was too long to copy, so what was added stays",
    "restore.folder_gone": "was in a folder that has gone since",
    "restore.now_a_folder": "is now a folder that holds other files",
    "restore.open": "is open in {0} (process {number:.0f})",
    "restore.in_use": "is open in {0} (process {number:.0f}). Close it first",
    "restore.unsaved": "was not saved, so its content cannot be restored",
    "restore.partly_saved": "was not saved whole, so it is left as it is",
    "restore.unsound": "has no sound saved copy, so it is left as it is",
    "restore.together": "and the step's other files go back only together",
    "restore.repository": "{causes}, so the repository is left as it is",
    "restore.git_file": "{causes} ({0})",
    "restore.git_lock": "is locked by git ({0})",
    "restore.repacked": "has been repacked or pruned since",
    "restore.not_owned": "is back, but not with its old owner or group",
    "restore.failed": "could not be restored: {0}",
}
_NEEDS = {"network": "the network ({})", "secrets": "the secret file {}", "files": "a change to {}"}
_WANTED = {"host": "the host {}", "keys": "signing with your {} keys", "secret": "the secret file {}"}
_MOST_NEEDS, _MOST_NAMES, _MOST_STEPS, _MOST_REASONS = 3, 6, 4, 2


def say(caveat: Caveat, workspace: str, *, is_temporary: bool = False) -> str:
    """`is_temporary` says that what undo saves ends with the process."""
    subjects = [*caveat.subjects, "", ""]
    path = places.shown(subjects[0], workspace)
    causes = [say(cause, workspace) for cause in caveat.causes]
    nearby = _near(subjects[0], workspace)
    # A far gate, or a newer release, may name a kind that is not known here.
    return SENTENCES.get(caveat.kind, "{kind}: {names}").format(
        *subjects[:2],
        kind=caveat.kind,
        number=caveat.number,
        size=format_size(caveat.number),
        path=path,
        paths=first_few([nearby, *caveat.subjects[1:]], 1),
        are="are" if len(caveat.subjects) > 1 else "is",
        near=nearby,
        names=first_few(caveat.subjects, _MOST_NAMES),
        changes=path or "its changes",
        program=path or "a program",
        command=textwrap.shorten(subjects[0], 40, placeholder="..."),
        folder="this folder" if subjects[0] == workspace else path,
        folders=" and ".join(
            ["the workspace", *(_place(each, workspace) for each in caveat.subjects[:_MOST_NAMES])]
        )
        + (f" and {more:,} more" if (more := len(caveat.subjects) - _MOST_NAMES) > 0 else ""),
        causes=", ".join(causes),
        steps=_steps(causes),
        needs=say_needs(caveat.needs, workspace),
        until=" until bash-agent exits" if is_temporary else "",
    )


def say_incomplete(reasons: Sequence[Caveat], workspace: str) -> str:
    """The first reasons are the causes of the others."""
    return "; ".join([*dict.fromkeys(say(each, workspace) for each in reasons)][:_MOST_REASONS])


def say_needs(needs: Iterable[Need], workspace: str) -> str:
    """Such as "the network (curl), a change to /etc/hosts, ~/.bashrc"."""
    distinct = [*dict.fromkeys(needs)]
    named = {need.kind for need in distinct if need.subject}
    phrases = []
    for kind, group in itertools.groupby(distinct, lambda need: need.kind):
        for number, need in enumerate(each for each in group if each.subject or kind not in named):
            if kind == "network" and not need.subject:
                phrases.append("the network")
            else:
                form = "{}" if kind == "files" and number else _NEEDS.get(kind, "{}")
                phrases.append(form.format(_near(need.subject, workspace)))
    return first_few(phrases, _MOST_NEEDS)


def say_wanted(kind: str, subject: str) -> str:
    """What a running command has waited for, or a grant gives."""
    return _WANTED[kind].format(near(subject))


def _place(path: str, workspace: str) -> str:
    return f"new files in {near(path[:-2], workspace)}" if path.endswith("/*") else near(path, workspace)


def _near(path: str, workspace: str) -> str:
    return "." if path == workspace else near(path, workspace)


def _steps(names: list[str]) -> str:
    if len(names) > _MOST_STEPS:
        return f"{len(names)} steps, from {names[0]} to {names[-1]}"
    return f"{'step' if len(names) == 1 else 'steps'} {', '.join(names)}"
