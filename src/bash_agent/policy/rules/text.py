"""Filters and other programs that work on the content of files."""

import os
import re

from bash_agent.policy.arguments import NUMBER, PLAIN, UNKNOWN, Arg
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Reader, Rule, possible_paths

_WRITES = "writes a file"
_RUNS = "runs another program"


_JQ = Options(
    "acCehjMnrRsSVf:L:",
    "raw-output raw-output0 raw-input compact-output slurp null-input sort-keys exit-status join-output tab "
    "indent= ascii-output color-output monochrome-output arg= argjson= args jsonargs stream seq unbuffered "
    "from-file= slurpfile= rawfile=",
)
_SORT = Reader(
    Options(
        "bcCdfghiMmnRrsuVzk:t:S:",
        "ignore-leading-blanks dictionary-order ignore-case general-numeric-sort human-numeric-sort "
        "month-sort numeric-sort random-sort reverse version-sort sort= check key= merge stable "
        "field-separator= unique zero-terminated buffer-size= parallel= ignore-nonprinting debug "
        "files0-from= random-source=",
        {"-o --output": _WRITES, "--compress-program": _RUNS, "-T --temporary-directory": "writes files"},
    ),
    shows=True,
)


def _jq(call: Call) -> None:
    """No option of jq writes. Its first operand is a filter, in which `.key` is no file."""
    parsed = _JQ.parse(call.args)
    filters = [] if parsed.has("-f --from-file") or parsed.doubts else parsed.operands[:1]
    if parsed.has("--arg --argjson"):
        filters = [arg for arg in parsed.operands[:-1] if re.fullmatch(r"\.[\w.]+", arg.text)][:1]
    paths = possible_paths(call.args)
    for arg in filters:
        if not arg.many and arg in paths and not parsed.has("--rawfile --slurpfile"):
            paths.remove(arg)
    call.shows(paths)


def _checksum(call: Call) -> None:
    call.opens(call.args)


def _wc(call: Call) -> None:
    call.opens(call.args)
    if len(call.args) == 1 and call.args[0].text in ("-l", "-c", "-w", "-m", "-L"):
        call.prints(NUMBER)
    elif any(arg.text.startswith("--f") for arg in call.args):  # --files0-from: errors quote that file.
        call.shows(possible_paths(call.args))


def _diff(call: Call) -> None:
    paths = possible_paths(call.args)
    if any(arg.text in ("-q", "-rq", "-qr", "--brief") for arg in call.args):
        call.opens(paths)
        return
    call.searches([path for path in paths if path.known])
    call.shows(paths)


def _tee(call: Call) -> None:
    parsed = Options("aip", "append ignore-interrupts").check(call)
    for target in parsed.operands:
        call.writes(target, append=parsed.has("-a --append"))
    if parsed.late_options:
        call.ask("tee may take an option after a file as another file")


def _seq(call: Call) -> None:
    if all(re.fullmatch(f"[0-9{NUMBER}]+|-w", arg.text) for arg in call.args):
        call.prints(NUMBER)


def _sole_operand(call: Call) -> Arg | None:
    is_sole = len(call.args) == 1 and not (call.args[0].may_be_option or call.args[0].many)
    return call.args[0] if is_sole else None


def _dirname(call: Call) -> None:
    if path := _sole_operand(call):
        call.prints(os.path.dirname(path.text.rstrip("/") or "/") or "." if path.known else PLAIN)


def _basename(call: Call) -> None:
    if (path := _sole_operand(call)) and path.known:
        call.prints(os.path.basename(path.text.rstrip("/")) or UNKNOWN)


def _dd(call: Call) -> None:
    for arg in call.args:
        key, _, value = arg.text.partition("=")
        if key == "of":
            call.writes(Arg(value))
        elif key == "if":
            call.shows([Arg(value)])
        elif key not in ("bs", "ibs", "obs", "count", "skip", "status", "conv", "iflag"):
            call.ask(f"dd {arg} is not known to only read")


def _xxd(call: Call) -> None:
    """Its options are whole words after one dash, and end at the first operand."""
    args = list(call.args)
    while args and args[0].text.startswith("-") and args[0].text != "-":
        option = args.pop(0)
        if re.fullmatch("-([cglos]|len|cols|seek)", option.text) and args and not args[0].many:
            args.pop(0)
        elif not re.fullmatch(r"-([abCEeipruhvd]|ps|plain|rp|[cglos]-?[0-9x]+)", option.text):
            call.ask(f"xxd {option} is not known to only read")
    if len(args) > 1 or any(arg.many for arg in args):
        call.ask("xxd writes to its second file")
    call.shows(args)


def _pager(call: Call) -> None:
    parsed = Options("FKNRSXEefimMnqrsdcu0123456789", refused={"-o -O --log-file": _WRITES}).check(call)
    if any(re.match("[+\ud800-\ud802]", arg.text) for arg in parsed.operands):
        call.ask(f"{call.name} may take a command from its arguments")
    call.steered_by("LESSOPEN", "LESSCLOSE", "LESSKEY", "LESSKEYIN", "MORE")
    if re.search(r"[oO+k]", call.scope.facts.variables.get("LESS", "")):
        call.steered_by("LESS")
    call.shows(parsed.operands)


RULES: dict[str, Rule] = {
    "cat tac nl head tail cut paste join comm rev fold fmt expand unexpand column colrm col pr od hexdump hd "
    "strings cmp look tsort base32 basenc bc": Reader(shows=True),
    "tr expr factor numfmt yes envsubst pathchk": Reader(),
    "b2sum cksum md5 md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum sum": _checksum,
    "base64": Reader(Options("dDiw:b:", "decode ignore-garbage wrap=", {"-o --output": _WRITES}), shows=True),
    "sort": _SORT,
    "uniq": Reader(
        Options(
            "cdDiuzf:s:w:",
            "count repeated all-repeated ignore-case unique zero-terminated skip-fields= skip-chars= "
            "check-chars= group",
        ),
        shows=True,
        max_operands=1,
        otherwise="writes to its second file",
    ),
    "shuf": Reader(
        Options(
            "erzi:n:",
            "echo repeat zero-terminated input-range= head-count= random-source=",
            {"-o --output": _WRITES},
        ),
        shows=True,
    ),
    "iconv": Reader(
        Options("clsf:t:", "from-code= to-code= list silent", {"-o --output": _WRITES}), shows=True
    ),
    "sdiff": Reader(
        Options("abBdEilstWZw:", "width= suppress-common-lines", {"-o --output": _WRITES}), shows=True
    ),
    "yq": Reader(
        Options("CMPcejnrSyo:p:", "raw-output prettyPrint output-format=", {"-i --inplace": "edits files"}),
        shows=True,
    ),
    "basename": _basename,
    "dd": _dd,
    "diff": _diff,
    "dirname": _dirname,
    "jq": _jq,
    "less more": _pager,
    "seq": _seq,
    "tee": _tee,
    "wc": _wc,
    "xxd": _xxd,
}
