# In ~/.config/fish/config.fish: bash-agent init fish | source
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun.
function _bash_agent_suggest
    set -l request (commandline | string collect)
    if set -l suggestion (@PROGRAM@ suggest --shell fish -- "$request" </dev/null)
        commandline --replace -- (string join \n -- $suggestion | string collect)
    end
    commandline -f repaint
end
bind \cg _bash_agent_suggest
bind -M insert \cg _bash_agent_suggest

function _bash_agent_complete
    set -l typed (commandline -opc)
    set -l words
    switch $typed[-1]
@VALUES@
    end
    if string match -q -- '-*' (commandline -ct)
        switch "$typed[2]"
@FLAGS@
        end
        set -a words @SHARED@
    else if test (count $typed) = 1
        set words @COMMANDS@
    end
    string join \n -- $words
end
complete -c bash-agent -f -n "_bash_agent_complete | string length -q" -a '(_bash_agent_complete)'
