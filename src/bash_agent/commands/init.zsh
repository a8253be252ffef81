# In ~/.zshrc: eval "$(bash-agent init zsh)"
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun.
# Alt-G runs the line through preview and undo.
@DESCRIBER@
_bash_agent_started() { typeset -g __ba_typed=$1 __ba_ended= }
_bash_agent_ended() { typeset -g __ba_ended=${__ba_ended:-$?} }
autoload -Uz add-zsh-hook
add-zsh-hook preexec _bash_agent_started
add-zsh-hook precmd _bash_agent_ended
_bash_agent_suggest() {
    local __ba_line
    zle -I
    __ba_line=$(
        export __ba_last=${${__ba_typed-}:# *} __ba_status=${__ba_ended-}
        exec @PROGRAM@ hotkey suggest --shell zsh -- "$BUFFER" < <(_bash_agent_describe 2>/dev/null)
    ) || return 0
    BUFFER=$__ba_line
    CURSOR=$#BUFFER
}
_bash_agent_wrap() {
    emulate -L zsh
    if [[ -z $PREBUFFER && $BUFFER == *[^[:space:]]* && ! $BUFFER =~ '^ *agent-run ' ]]; then
        zle expand-history
        BUFFER="${BUFFER%%[^ ]*}agent-run ${(qq)BUFFER}"
    elif [[ -n $PREBUFFER ]]; then
        zle -M 'Alt-G needs the whole command on one prompt.'
        return 1
    fi
    zle accept-line
}
function agent-run {
    local __ba_follow __ba_status=0
    __ba_follow=$(exec @PROGRAM@ hotkey run --shell zsh -- "$*" < <(_bash_agent_describe 2>/dev/null)) || __ba_status=$?
    eval "$__ba_follow"
    return $__ba_status
}
zle -N _bash_agent_suggest
zle -N _bash_agent_wrap
bindkey -M emacs '^G' _bash_agent_suggest '^[g' _bash_agent_wrap
bindkey -M viins '^G' _bash_agent_suggest '^[g' _bash_agent_wrap

_bash_agent_complete() {
    # `words` is zsh's own name for the command line.
    local subcommand=$words[2] previous=$words[CURRENT-1]
    local -a offered=($(_bash_agent_words "$subcommand" "$previous"))
    compadd -a offered || _files
}
_bash_agent_words() {
    local words=
    case $2 in
@VALUES@
    esac
    if [[ $PREFIX == -* ]]; then
        case $1 in
@FLAGS@
        esac
        words="$words @SHARED@"
    elif ((CURRENT == 2)); then
        words='@COMMANDS@'
    fi
    print -r -- $words
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _bash_agent_complete bash-agent
