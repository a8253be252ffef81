"""The bash programs around every command. They use builtins only, and syntax valid in bash 3.2.

The command is never spliced into them: it travels as data on stdin and is run by `eval`. They report
back (see `reports`) on the command's own stdout and stderr, because no other descriptor crosses ssh.
"""

import os
import re
import string
from collections.abc import Mapping, Sequence

from bash_agent.shell.reports import Report
from bash_agent.shell.state import COPY_PREFIX

# `read -N` is ten times as fast on a pipe, but bash 3.2 lacks it.
_READ_BLOCK = (
    'read __ba_n && { IFS= read -rN $__ba_n __ba_in 2>/dev/null || IFS= read -rd "" -n $__ba_n __ba_in; }'
)
_DEFINE_READ = f"__ba_read() {{ local LC_ALL=C; {_READ_BLOCK}; }}"
BOOTSTRAP = _READ_BLOCK + ' && eval "$__ba_in"'
"""Short and plain, so that any login shell on the far side of ssh passes it on unchanged."""
_NEEDS_ESCAPE = re.compile(rb"[^ -&(-\[\]-~]")

OWN_VARIABLES = (
    "BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARG* BASH_CMDS BASH_COMMAND BASH_EXECUTION_STRING BASH_LINENO "
    "BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_TRAPSIG BASH_VERS* COMP_WORDBREAKS "
    "DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GROUPS HISTCMD LINENO OPTERR OPTIND PIPESTATUS PPID "
    "PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM UID _ __ba_*"
).replace(" ", "|")
# `compgen -v` is missing from minimal builds.
_ALL_VARIABLES = " ".join(f'"${{!{letter}@}}"' for letter in string.ascii_letters + "_")
_VERSION = "BASH_VERSINFO * 10 + BASH_VERSINFO[1]"
_MOST_JOBS = 50
"""Of one command. Their PIDs must fit in one report."""
_BUILTINS = "builtin alias compgen continue declare exit local printf pwd read set shopt test trap umask"

# Restores the state, runs the command and reports the new state on descriptor 97, a copy of stdout that
# the command's own redirections leave alone. It is joined into one line, so that bash's error messages
# number the command's lines from 1. Bash copies a whole string to take any part of it, and `printf %s` writes
# each line by itself, so long text is never sliced, and only `echo` and `declare` print it.
# `lastpipe` saves a process, and is reported as the command left it.
# The command may have redefined or disabled any builtin. `__ba_reclaim` takes them back in POSIX mode, where
# `unset` goes before a function of that name, and then resets the options that this mode has changed. The
# exit trap is parsed after the command, so it has no word that an alias could replace.
# Only a job's parent learns its exit code. So `__ba_stay` reports the command's end on descriptor 96, lets go
# of all else that an exit would close, and waits. It does not if the command has an exit trap, which is due.
# A job is known by its last process. Bash no longer lists one that has ended, but still has the code of `$!`.
_RUNNER = " ".join(
    line.strip()
    for line in rf"""
    __ba_is_same() {{
        builtin local LC_ALL=C && (({_VERSION} >= 44)) && [[ ${{!__ba_name@a}} != *[aA]* ]] &&
            ! [[ ${{!__ba_n}} < ${{!__ba_name}} || ${{!__ba_n}} > ${{!__ba_name}} ]];
    }};
    __ba_describe() {{
        builtin printf '%s' "${{__ba_nonce}}cwd "; builtin pwd;
        for __ba_name in {_ALL_VARIABLES}; do
            case $__ba_name in {OWN_VARIABLES}) builtin continue;; esac;
            if builtin test -R $__ba_name; then
                builtin printf '%s' "${{__ba_nonce}}referent ${{!__ba_name}}";
            elif __ba_n={COPY_PREFIX}$__ba_name; [[ ${{!__ba_n+set}} ]] && __ba_is_same; then
                builtin printf '%s' "${{__ba_nonce}}same $__ba_name ${{!__ba_name@a}}"; builtin continue;
            fi;
            builtin printf '%s' "${{__ba_nonce}}variable "; builtin declare -p "$__ba_name";
        done;
        builtin printf '%s' "${{__ba_nonce}}tables "; builtin declare -Ap;
        builtin compgen -A function -X '__ba_*' >/dev/null;
        (($? == 1)) || builtin declare -F |
        while __ba_name=; IFS= builtin read -r __ba_name; [[ $__ba_name ]]; do
            case $__ba_name in *' __ba_'*) builtin continue;; esac;
            builtin printf '%s' "${{__ba_nonce}}function ${{__ba_name#* }} ";
            builtin declare -f -- "${{__ba_name#* * }}";
        done;
        for __ba_name in "${{DIRSTACK[@]:1}}"; do
            builtin printf '%s' "${{__ba_nonce}}pushed $__ba_name";
        done;
        builtin printf '%s' "${{__ba_nonce}}aliases "; builtin alias -p;
        builtin printf '%s' "${{__ba_nonce}}options "; builtin shopt -ps; builtin shopt -po pipefail;
        builtin umask -p; builtin printf '%s' "${{__ba_nonce}}end";
    }};
    __ba_send() {{
        builtin local LC_ALL=C TMOUT= IFS= __ba_in= __ba_n=-N; (({_VERSION} >= 41)) || __ba_n=-n;
        while __ba_in=; builtin read -rd '' $__ba_n 1500 __ba_in; [[ $__ba_in ]]; do
            builtin printf -v __ba_in %q $'\n'"$__ba_in";
            __ba_in=${{__ba_in:4:${{#__ba_in}}-5}};
            for ((__ba_at = 0; __ba_at < ${{#__ba_in}}; __ba_at += 450)); do
                builtin printf '\036__END__%s{Report.STATE} %s\n' "$__ba_nonce" "${{__ba_in:__ba_at:450}}";
            done;
        done;
    }};
    __ba_reclaim() {{
        __ba_n=${{POSIXLY_CORRECT+posix}}:${{BASHOPTS-}}:; [[ $__ba_n = posix* ]] || POSIXLY_CORRECT=y;
        {{ unset -f builtin || {{ enable unset && unset -f builtin; }}; }} && {{
            builtin enable {_BUILTINS} || {{ unset -f enable; enable {_BUILTINS}; }};
            builtin set +euxv; builtin trap - DEBUG ERR RETURN;
            [[ $__ba_n = posix* ]] || unset POSIXLY_CORRECT;
            [[ $__ba_n = *:inherit_errexit:* ]] || builtin shopt -u inherit_errexit;
            [[ $__ba_n = *:shift_verbose:* ]] && builtin shopt -s shift_verbose;
            builtin shopt -u expand_aliases;
        }};
    }};
    __ba_report() {{
        __ba_reported=1;
        __ba_reclaim && {{
            __ba_n=-u; builtin shopt -q lastpipe && __ba_n=-s; builtin shopt -s lastpipe;
            {{ builtin shopt $__ba_n lastpipe; __ba_describe; }} | __ba_send >&97;
        }};
    }};
    __ba_stay() {{
        builtin unset -f exec; IFS=$'\n'; builtin set -f --;
        for __ba_in in $(builtin jobs -l); do
            if [[ $__ba_in =~ ^\[[0-9]+\].\ +([0-9]+) ]]; then builtin set -- "$@" ${{BASH_REMATCH[1]}};
            elif [[ $__ba_in =~ ^\ +([0-9]+)\ [^\|]*\ \|\  ]]; then
                builtin set -- "${{@:1:$#-1}}" ${{BASH_REMATCH[1]}};
            fi;
        done;
        IFS=' '; builtin set +f;
        [[ " $* " = *" $! "* || "$__ba_cmd " != *[!\&\|\<\>]\&[!\&\>]* ]] ||
            [[ $__ba_cmd = *wait* || $__ba_cmd = *disown* || $__ba_cmd = *[\<\>]\(* ]] ||
            builtin set -- "$@" $!;
        (($#)) && [[ $(builtin trap -p EXIT) = *__ba_report* ]] && exec </dev/null >/dev/null 2>&1 && {{
            for __ba_name in /dev/fd/*; do
                case $__ba_name in */[012]|*/96|*\*) ;; *) builtin eval "exec ${{__ba_name##*/}}>&-";; esac;
            done;
            builtin cd /; (($# <= {_MOST_JOBS})) || builtin shift $(($# - {_MOST_JOBS}));
            builtin echo "{Report.RETURNED} $__ba_status $$ $*" >&96;
            while (($#)); do
                __ba_in=$(builtin jobs -rl);
                for __ba_name; do
                    builtin shift;
                    if [[ $__ba_in = *" $__ba_name "* ]]; then builtin set -- "$@" $__ba_name; else
                        builtin wait $__ba_name; builtin echo "{Report.JOB_EXIT} $__ba_name $?;" >&96;
                    fi;
                done;
                if (($# > 1 && {_VERSION} >= 43)); then builtin wait -n;
                elif (($#)); then builtin wait $1; fi;
            done;
        }};
    }};
    __ba_reported=0;
    {_DEFINE_READ};
    for __ba_name in $__ba_copies; do __ba_read && eval "$__ba_name=\$__ba_in" || exit; done;
    __ba_read || exit; unset -f __ba_read builtin;
    eval "$__ba_in" || {{ printf '\036__END__%s{Report.NO_FOLDER}\n' "$__ba_nonce" >&97; exit 1; }};
    builtin unset __ba_in; builtin shopt -s expand_aliases;
    builtin trap '((__ba_reported)) 2>/dev/null || (\__ba_report || ((1))) 2>/dev/null' EXIT;
    builtin eval -- "$__ba_cmd";
    {{ __ba_status=$?; __ba_report; }} 2>/dev/null &&
        {{ [[ $! ]] && __ba_stay 2>/dev/null; builtin exit "$__ba_status"; }};
    POSIXLY_CORRECT=y; exit "$__ba_status"
    """.splitlines()
)

# A pipeline of three stages, in which descriptors 8 and 9 are the real stdout and stderr and 7 a terminal.
# 1. Passes on the runner and whatever the user types, and obeys the agent's orders. When the agent's pipe
#    closes, for whatever reason, it kills all that the command started.
# 2. Starts the runner in a new bash, and reports its exit status.
# 3. Reads a pipe that the command and its background jobs inherit as descriptor 96, and passes on the
#    runner's reports. End of file there means that the last of them has ended. With `lastpipe`, which must
#    not be inherited, it takes no process.
_SUPERVISOR = r"""
tell() { printf '\036__END__%s%s\n' "$nonce" "$1" >&8; printf '\036__END__%s%s\n' "$nonce" "$1" >&9; }
signal_all() {
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" && set -- "$1" ${line##*) } && [ "$5" = $$ ] && [ "$4" != $$ ] &&
      kill -$1 "${line%% *}"
  done
  kill -$1 0
}
list_members() {
  read -r line </proc/self/stat && set -- ${line##*) } && group=$3 || { tell "$members ?."; return; }
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" && set -- ${line##*) } && pid=${line%% *} || continue
    [[ ($3 = "$group" || $4 = $$) && $1 != Z && $2 != $$ && $pid != $$ ]] || continue
    program=/proc/$pid/exe shell=0
    [[ $1 = S && ($program -ef $BASH || $program -ef /bin/sh) ]] && shell=1
    tell "$members $pid $2 ${31} $shell;"
  done
  tell "$members ."
}
exec 8>&1 9>&2 2>/dev/null
unset TMOUT
[ "$tty" ] && exec 7<>"$tty"
trap : INT TERM QUIT HUP
kill -0 -$$ || set -m
[ "$clean" ] && shopt -s lastpipe
tell "$started"
{
  trap '' INT TERM QUIT HUP PIPE
  echo -nE "$__ba_in"
  while IFS= read -r typed; do
    case $typed in
      "$nonce leave") exit;;
      "$nonce list") list_members;;
      "$nonce interrupt") signal_all INT; signal_all CONT;;
      "$nonce eof") exec >&-;;
      *) printf '%s\n' "$typed";;
    esac
  done
  exec 8>&- 9>&-
  signal_all TERM; kill -CONT 0; sleep 1; signal_all KILL
} | {
  trap : INT TERM QUIT HUP
  (exec $clean "${prefix[@]}" "$BASH" --norc -c "$BASH_EXECUTION_STRING" bash) 96>&1 97>&8 >&8 2>&9 8>&- 9>&-
  tell "$exit $?"
} | {
  trap '' INT TERM QUIT HUP
  while read -r line; do case $line in "$returned "*|"$job_exit "*) tell "${line:0:450}";; esac; done
  tell "$jobs_ended"
}
"""

LOGIN_MARK = b"\n__ba_part\n"
# Commands that recreate a new bash's variables and umask, in ASCII and one to a line. What was on the PATH
# before the login stays on it, last. The XDG folders stay too, since undo's store is found by them.
_PRINT_SETTINGS = rf"""
__ba_say() {{ local LC_ALL=C; printf 'export %s=%q\n' "$1" "$2"; }}
IFS=:; for __ba_in in $__ba_path; do [[ :$PATH: = *:"$__ba_in":* ]] || PATH+=:$__ba_in; done; unset IFS
{{
  for __ba_name in {_ALL_VARIABLES}; do
    case $__ba_name in {OWN_VARIABLES}|BASH_ENV|OLDPWD|XDG_*_HOME) ;;
      *) __ba_say $__ba_name "${{!__ba_name}}"
    esac
  done
  umask -p; printf '\n__ba_part\n'
}} >&97
"""
# The line is valid in fish too. It is also the login's input, for a shell that the profile starts in its
# place, and is there several times because the profile may read some. An interactive login passes on no
# descriptor from 3 to 19.
_LOG_IN = r"""
line='exec "$__ba_bash" --norc -p -c "$__ba_print"'
export __ba_bash=$BASH __ba_path=$PATH
printf '\n__ba_part\n'
exec 97>&1 >/dev/null 2>&1
(eval "$line")
set -m
{
  printf '%s\n' "$line" "$line" "$line" "$line" | "${SHELL:-$BASH}" $options -c "$line"
  printf '\n__ba_part\n' >&97
} &
read -r line
kill -0 $! && kill -KILL -$!
"""


def login(options: str) -> bytes:
    """For `BOOTSTRAP`: starts the user's own shell, in a session that serves nothing else.

    It prints three parts, each up to a `LOGIN_MARK`: noise, the settings before, and the settings after,
    which are empty if the login failed. A login that has not ended when stdin does is killed.
    """
    printer = _quoted(_PRINT_SETTINGS.encode())
    return block(f"export __ba_print={printer}; options='{options}'{_LOG_IN}".encode())


def _quoted(data: bytes) -> str:
    """ASCII on one line, so that its length and meaning are the same in every locale."""
    return "$'" + _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], data).decode() + "'"


def payload(
    *,
    nonce: str,
    setup: bytes,
    copies: Mapping[str, str],
    cmd: bytes,
    tty: str,
    prefix: Sequence[str],
    inherit: bool,
) -> bytes:
    """What `BOOTSTRAP` reads from stdin. With `inherit`, the command gets the launcher's environment."""
    words = " ".join(_quoted(os.fsencode(word)) for word in prefix)
    supervisor = (
        f"nonce={nonce} tty={_quoted(os.fsencode(tty))} clean={'' if inherit else '-c'} prefix=({words})\n"
        f"started={Report.STARTED} exit={Report.EXIT} jobs_ended={Report.JOBS_ENDED}\n"
        f"members={Report.MEMBERS} returned={Report.RETURNED} job_exit={Report.JOB_EXIT}\n"
        f"{_DEFINE_READ}; __ba_read || exit{_SUPERVISOR}"
    )
    runner = f"__ba_nonce={nonce} __ba_copies='{' '.join(copies)}' __ba_cmd={_quoted(cmd)}; {_RUNNER}"
    # The state can be large, so it goes as it is: bash reads text three times as fast as it parses it.
    blocks = [runner.encode(), *map(os.fsencode, copies.values()), setup]
    return block(supervisor.encode()) + block(b"".join(map(block, blocks)))


def block(data: bytes) -> bytes:
    """`data` after its length, as `BOOTSTRAP` reads it from stdin."""
    return b"%d\n%s" % (len(data), data)
