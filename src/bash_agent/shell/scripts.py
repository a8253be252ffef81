"""The bash programs around every command. They use builtins only, and syntax valid in bash 3.2.

The command is never spliced into them: it travels as data on stdin and is run by `eval`. They report
back in records (see `trailer`), which share stdout and stderr with the command because no other
descriptor crosses ssh.
"""

import shlex
import string
from collections.abc import Sequence

BOOTSTRAP = 'LC_ALL=C IFS= read -r -d "" script; eval "$script"'
"""Short and plain, so that any login shell on the far side of ssh passes it on unchanged."""

_OWN_VARIABLES = (
    "BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARG* BASH_CMDS BASH_COMMAND BASH_EXECUTION_STRING BASH_LINENO "
    "BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_TRAPSIG BASH_VERS* COMP_WORDBREAKS "
    "DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GROUPS HISTCMD LINENO OPTERR OPTIND PIPESTATUS PPID "
    "PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM UID _ __ba_*"
).replace(" ", "|")
# `compgen -v` is missing from minimal builds.
_ALL_VARIABLES = " ".join(f'"${{!{letter}@}}"' for letter in string.ascii_letters + "_")

# One line, so that errors in the command count lines from 1.
_RUNNER = " ".join(
    line.strip()
    for line in rf"""
    IFS= read -r -d '' __ba_nonce; IFS= read -r -d '' __ba_setup; IFS= read -r -d '' __ba_cmd;
    __ba_describe() {{
        builtin printf '%s' "${{__ba_nonce}}cwd "; builtin pwd;
        for __ba_name in {_ALL_VARIABLES}; do
            case $__ba_name in {_OWN_VARIABLES}) builtin continue;; esac;
            builtin printf '%s' "${{__ba_nonce}}value $__ba_name=${{!__ba_name}}${{__ba_nonce}}variable ";
            builtin declare -p "$__ba_name";
        done;
        builtin declare -F | while IFS=' ' builtin read -r _ __ba_flags __ba_name; do
            case $__ba_name in __ba_*) builtin continue;; esac;
            builtin printf '%s' "${{__ba_nonce}}function $__ba_flags $__ba_name ";
            builtin declare -f -- "$__ba_name";
        done;
        for __ba_name in "${{DIRSTACK[@]:1}}"; do
            builtin printf '%s' "${{__ba_nonce}}pushed $__ba_name";
        done;
        builtin printf '%s' "${{__ba_nonce}}aliases "; builtin alias -p;
        builtin printf '%s' "${{__ba_nonce}}options "; builtin shopt -p; builtin shopt -po pipefail;
        builtin umask -p; builtin printf '%s' "${{__ba_nonce}}end";
    }};
    __ba_report() {{
        builtin set +euxv; builtin trap - DEBUG ERR RETURN; builtin shopt -u expand_aliases;
        [[ $__ba_state ]] && builtin return;
        __ba_state=$(__ba_describe); builtin local LC_ALL=C __ba_at;
        builtin printf -v __ba_state %q "$__ba_state";
        for ((__ba_at = 0; __ba_at < ${{#__ba_state}}; __ba_at += 450)); do
            builtin printf '\036__END__%sS%s\n' "$__ba_nonce" "${{__ba_state:__ba_at:450}}";
        done >&97;
    }};
    eval "$__ba_setup" || {{ printf '\036__END__%sG\n' "$__ba_nonce" >&97; exit 1; }};
    builtin unset __ba_setup; builtin shopt -s expand_aliases;
    builtin trap '{{ __ba_report; }} 2>/dev/null' EXIT;
    builtin eval -- "$__ba_cmd"; {{ __ba_status=$?; __ba_report; }} 2>/dev/null; builtin exit "$__ba_status"
    """.splitlines()
)

# Three stages. The first hands over the command, then waits on the agent's pipe: when that closes, for
# whatever reason, it ends everything. The second runs the command and reports its true status. The third
# sees end of file once the last background job has let go of descriptor 96.
_SUPERVISOR = r"""
for field in setup cmd; do LC_ALL=C IFS= read -r -d '' $field || exit; done
tell() { printf '\036__END__%s%s\n' "$nonce" "$1" >&8; printf '\036__END__%s%s\n' "$nonce" "$1" >&9; }
signal_all() {
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" && set -- "$1" ${line##*) } && [ "$5" = $$ ] && [ "$4" != $$ ] &&
      kill -$1 "${line%% *}"
  done
  kill -$1 0
}
exec 8>&1 9>&2 2>/dev/null
[ "$tty" ] && exec 7<>"$tty"
trap : INT TERM QUIT HUP
kill -0 -$$ || set -m
tell B
{
  trap '' INT TERM QUIT HUP PIPE
  exec 8>&- 9>&-
  printf '%s\0' "$nonce" "$setup" "$cmd"
  while IFS= read -r typed; do
    case $typed in
      "$nonce leave") exit;;
      "$nonce interrupt") signal_all INT;;
      "$nonce eof") exec >&-;;
      *) printf '%s\n' "$typed";;
    esac
  done
  signal_all TERM; kill -CONT 0; sleep 1; signal_all KILL
} | {
  trap : INT TERM QUIT HUP
  (exec $clean "${prefix[@]}" "$BASH" --norc -c "$runner" bash) 96>&1 97>&8 >&8 2>&9 8>&- 9>&-
  tell X$?
} | {
  trap '' INT TERM QUIT HUP
  while read -r _; do :; done
  tell D
}
"""


def payload(*, nonce: str, setup: bytes, cmd: bytes, tty: str, prefix: Sequence[str], inherit: bool) -> bytes:
    """What `BOOTSTRAP` reads from its stdin. With `inherit`, the command gets the launcher's environment."""
    settings = (
        f"nonce={nonce} tty={shlex.quote(tty)} clean={'' if inherit else '-c'} "
        f"prefix=({shlex.join(prefix)}) runner={shlex.quote(_RUNNER)}"
    )
    return b"\0".join([(settings + _SUPERVISOR).encode(errors="surrogateescape"), setup, cmd, b""])
