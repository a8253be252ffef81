# In ~/.bashrc: eval "$(bash-agent init bash)"
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun (bash 4 or later).
# Alt-G runs the line through preview and undo.
@DESCRIBER@
_bash_agent_suggest() {
    local __ba_status=$? __ba_last= __ba_line __ba_count='\#'
    # In a new shell, the history ends with another shell's command.
    if ((BASH_VERSINFO * 10 + BASH_VERSINFO[1] < 44)) || ((${__ba_count@P} > 1)); then
        __ba_last=$(HISTTIMEFORMAT= builtin history 1)
    fi
    __ba_line=$(
        export __ba_last __ba_status
        exec @PROGRAM@ hotkey suggest --shell bash -- "$READLINE_LINE" < <(_bash_agent_describe 2>/dev/null)
    ) || return 0
    READLINE_LINE=$__ba_line
    READLINE_POINT=${#__ba_line}
}
_bash_agent_wrap() {
    local __ba_quote="'\\''"
    if [[ $READLINE_LINE == *[![:space:]]* && ! $READLINE_LINE =~ ^\ *agent-run\  ]]; then
        READLINE_LINE="${READLINE_LINE%%[! ]*}agent-run '${READLINE_LINE//\'/$__ba_quote}'"
    fi
}
function agent-run {
    local __ba_follow __ba_status=0
    __ba_follow=$(exec @PROGRAM@ hotkey run --shell bash -- "$*" < <(_bash_agent_describe 2>/dev/null)) || __ba_status=$?
    eval "$__ba_follow"
    return $__ba_status
}
if [[ $- == *i* ]]; then
    for __ba_keymap in emacs vi-insert; do
        bind -m $__ba_keymap -x '"\C-g": _bash_agent_suggest'
        # A function cannot accept the line, so Alt-G types three keys that no keyboard has.
        bind -m $__ba_keymap '"\e[9991~": history-expand-line'
        bind -m $__ba_keymap -x '"\e[9992~": _bash_agent_wrap'
        bind -m $__ba_keymap '"\e[9993~": accept-line'
        bind -m $__ba_keymap '"\eg": "\e[9991~\e[9992~\e[9993~"'
    done
    unset __ba_keymap
fi

_bash_agent_complete() {
    local typed=${COMP_WORDS[COMP_CWORD]} words=
    case ${COMP_WORDS[COMP_CWORD - 1]} in
@VALUES@
    esac
    if [[ $typed == -* ]]; then
        case ${COMP_WORDS[1]} in
@FLAGS@
        esac
        words="$words @SHARED@"
    elif ((COMP_CWORD == 1)); then
        words='@COMMANDS@'
    fi
    COMPREPLY=($(compgen -W "$words" -- "$typed"))
}
complete -o default -F _bash_agent_complete bash-agent
