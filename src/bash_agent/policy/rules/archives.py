"""Archivers and compressors, which only read when they list, test or print."""

import re

from bash_agent.policy import denylist
from bash_agent.policy.allowlist import NETWORK
from bash_agent.policy.arguments import Arg
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Reader, Rule

_TAR = Options(
    "tvzjJZxOcpaf:C:",
    "list verbose gzip gunzip bzip2 xz zstd file= directory= extract get to-stdout create wildcards exclude= "
    "no-anchored anchored numeric-owner full-time utc strip-components= totals ignore-case",
    {
        "-I --use-compress-program --to-command --checkpoint-action -F --info-script": "runs another program",
        "--index-file --volno-file -g --listed-incremental": "writes a file",
        "-r -u -A --append --update --delete": "changes the archive",
        "--remove-files": "deletes the files that it packs",
    },
    deleting="--delete --remove-files",
)
_COMPRESSOR_VARIABLES = "GZIP BZIP BZIP2 XZ_OPT XZ_DEFAULTS"
_TO_STDOUT = Options(
    "cdfklqtv123456789", "stdout to-stdout decompress list test keep force quiet verbose best fast"
)


def _tar(call: Call) -> None:
    call.steered_by("TAR_OPTIONS", "TAPE", *_COMPRESSOR_VARIABLES.split())
    parsed = _TAR.check(call, _with_dashes(call.args))
    archives = parsed.values("-f --file")
    if any(re.match(r"[^/]*[:\ud800\ud801]", arg.text) for arg in archives):
        call.ask("tar may take this name for an archive on another machine")
        if any(":" in arg.text for arg in archives):
            call.findings.beyond_files.append(NETWORK)
    if parsed.has("-c --create"):
        call.searches(parsed.operands)
        for archive in archives:
            denylist.check_overwrite(archive, call.scope, call.findings)
        call.changes([archive for archive in archives if archive.text != "-"])
        call.ask(f"tar creates the archive {archives[0] if archives else ''}".strip())
    elif parsed.has("-x --extract --get"):
        call.shows(parsed.operands)
        if not parsed.has("-O --to-stdout") or parsed.late_options:
            call.changes(parsed.values("-C --directory")[:1] or [Arg(".")])
            call.ask("tar extracts files, and may overwrite others")
    elif not parsed.has("-t --list --help --version") and not parsed.doubts:
        call.ask("tar is not told to list")


def _with_dashes(args: list[Arg]) -> list[Arg]:
    """Rewrite `tar tzf x` as `tar -t -z -f x`."""
    if not args or not re.fullmatch("[A-Za-z]+", args[0].text):
        return args
    rest, rewritten = args[1:], []
    for letter in args[0].text:
        rewritten.append(Arg(f"-{letter}"))
        if letter in "fC" and rest:
            rewritten.append(rest.pop(0))
    return rewritten + rest


def _compressor(call: Call) -> None:
    call.steered_by(*_COMPRESSOR_VARIABLES.split())
    parsed = _TO_STDOUT.check(call)
    call.shows(parsed.operands)
    # For some of them the last mode given wins, so `-t -d` unpacks.
    inspects = parsed.has("-t --test -l --list") and not parsed.has("-d --decompress")
    prints = (inspects or parsed.has("-c --stdout --to-stdout")) and not parsed.late_options
    if any(arg.text != "-" for arg in parsed.operands) and not prints:
        call.ask(f"{call.name} replaces files with their packed or unpacked form")


def _unzip(call: Call) -> None:
    call.steered_by("UNZIP", "UNZIPOPT")
    parsed = Options("lptvqZ1c", in_order=True).check(call)
    if not parsed.has("-l -p -t -v -Z -c") or any(arg.may_be_option for arg in parsed.operands):
        call.changes(Options("d:").parse(call.args).values("-d"))
        call.ask("unzip extracts files, and may overwrite others")
    call.shows(parsed.operands[1:])


def _zip(call: Call) -> None:
    call.searches(Options().parse(call.args).operands[1:])
    call.ask("zip creates or changes an archive")


RULES: dict[str, Rule] = {
    "zcat gzcat bzcat xzcat zstdcat": Reader(_TO_STDOUT, shows=True, variables=_COMPRESSOR_VARIABLES),
    "zgrep zegrep zfgrep bzgrep xzgrep": Reader(
        Options("acEFhHilnoPqsvwxA:B:C:e:m:", "color count ignore-case line-number"),
        shows=True,
        variables=f"GREP {_COMPRESSOR_VARIABLES}",
    ),
    "zipinfo": Reader(Options("12hlmstTvz"), variables="ZIPINFO ZIPINFOOPT"),
    "gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd": _compressor,
    "tar": _tar,
    "unzip": _unzip,
    "zip": _zip,
}
