# In ~/.bashrc: eval "$(bash-agent init bash)"
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun (bash 4 or later).
_bash_agent_suggest() {
    local suggestion
    suggestion=$(@PROGRAM@ suggest --shell bash -- "$READLINE_LINE" </dev/null) || return
    READLINE_LINE=$suggestion
    READLINE_POINT=${#suggestion}
}
if [[ $- == *i* ]]; then
    bind -m emacs -x '"\C-g": _bash_agent_suggest'
    bind -m vi-insert -x '"\C-g": _bash_agent_suggest'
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
