# In ~/.config/fish/config.fish: bash-agent init fish | source
# Ctrl-G turns the words on the command line into a command, and leaves it there unrun.
# Alt-G runs the line through preview and undo.
@DESCRIBER@
function _bash_agent_ended --on-event fish_postexec
    set -g __ba_ended $status
    set -g __ba_typed $argv[1]
    string match -q -- ' *' $argv[1]; and set __ba_typed ''
end
function _bash_agent_suggest
    set -l __ba_line (commandline | string collect)
    set -lx __ba_last "$__ba_typed"
    set -lx __ba_status "$__ba_ended"
    echo >&2
    if set __ba_line (_bash_agent_describe 2>/dev/null | @PROGRAM@ hotkey suggest --shell fish -- "$__ba_line")
        commandline --replace -- (string join \n -- $__ba_line | string collect --allow-empty)
    end
    # Fish redraws from the prompt's first line, and would do that over the preview.
    for __ba_row in (fish_prompt 2>/dev/null)[2..]
        echo >&2
    end
    commandline -f repaint
end
function _bash_agent_wrap
    set -l __ba_line (commandline | string collect)
    if string match -qr -- '\S' "$__ba_line"; and not string match -qr -- '^ *agent-run ' "$__ba_line"
        set -l __ba_quoted (string replace -ra -- "['\\\\]" '\\\\$0' $__ba_line | string collect)
        commandline --replace -- (string match -r -- '^ *' $__ba_line)"agent-run '$__ba_quoted'"
    end
    commandline -f execute
end
function agent-run
    set -l __ba_follow (_bash_agent_describe 2>/dev/null | @PROGRAM@ hotkey run --shell fish -- "$argv")
    set -l __ba_status $status
    printf '%s\n' $__ba_follow | source
    return $__ba_status
end
for __ba_mode in default insert
    bind -M $__ba_mode \cg _bash_agent_suggest
    bind -M $__ba_mode \eg _bash_agent_wrap
end
set -e __ba_mode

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
