# In ~/.zshrc: eval "$(bash-agent init zsh)"
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun.
_bash_agent_suggest() {
    local suggestion
    zle -I
    suggestion=$(@PROGRAM@ suggest --shell zsh -- "$BUFFER" </dev/null) || return
    BUFFER=$suggestion
    CURSOR=$#BUFFER
}
zle -N _bash_agent_suggest
bindkey -M emacs '^G' _bash_agent_suggest
bindkey -M viins '^G' _bash_agent_suggest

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
