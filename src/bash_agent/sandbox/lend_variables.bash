# Read through BASH_ENV behind the read-only wall. Before each simple command it exports the assignments in
# $__ba_lent, unless that command would show them: then the user's own values are put back.
# Names that start with __ba_ are left out of the shell's state, and functions so named report that state.
unset BASH_ENV __ba_lender
set -o functrace
trap '{
    __ba_last=$_
    if [[ ${__ba_lent-} ]]; then
        builtin export -n __ba_lent
        if [[ ! ${__ba_own-} ]]; then
            __ba_own="builtin unset TMPDIR GIT_CONFIG_PARAMETERS
                $(builtin declare -p TMPDIR GIT_CONFIG_PARAMETERS || :)"
            __ba_own=${__ba_own//declare -x/export}
            __ba_own=${__ba_own//declare --/}
        fi
        __ba_program=${BASH_COMMAND#builtin }
        __ba_program=${__ba_program#command }
        __ba_program=${__ba_program%% *}
        [[ ${FUNCNAME-} == __ba_* ]] && __ba_program=__ba_report
        case "${__ba_program##*/}: $BASH_COMMAND " in
            __ba_report:*)
                builtin eval "$__ba_own"; __ba_lent=;;
            env:*" sort "* | env:*" tac "* | env:*" git "*)
                builtin eval "builtin export $__ba_lent";;
            env:* | printenv:* | set:* | export:* | declare:* | typeset:* | compgen:* | jq:* | *awk:*ENVIRON* | \
            git:*" config "* | git:*" var "* | *" -v TMPDIR "* | */proc/*/environ* | \
            *\$TMPDIR* | *\$\{TMPDIR* | *\$GIT_* | *\$\{GIT_* | *\$\{\!*)
                builtin eval "$__ba_own";;
            *)
                builtin eval "builtin export $__ba_lent";;
        esac
    fi
    : "$__ba_last"
} 2>/dev/null' DEBUG
