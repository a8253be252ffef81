function _bash_agent_describe
    printf '\0builtins\n\n%s' (builtin --names | string join ' ')
    set -l __ba_exported (set --names --export)
    for __ba_name in (set --names --global) (set --names --universal)
        if contains -- $__ba_name $__ba_exported
            printf '\0export\n%s\n%s' $__ba_name "$$__ba_name"
        else if not string match -qr -- '^(__?fish|fish_|FISH_|_$|(history|(pipe)?status.*|version|hostname|umask)$)' $__ba_name
            printf '\0variable\n%s\nset -g %s %s' $__ba_name $__ba_name (string escape -- $$__ba_name | string join ' ')
        end
    end
    for __ba_name in (functions --all --names | string match -rv -- '^_*fish_')
        functions --query -- $__ba_name; or continue
        if contains -- $__ba_name ll la; or not string match -q -- "$__fish_data_dir/*" (functions --details -- $__ba_name)
            printf '\0function\n%s\n' $__ba_name
            functions --no-details -- $__ba_name
        else
            printf '\0shipped\n%s\n' $__ba_name
        end
    end
    printf '\0abbreviations\n\n'
    abbr --show
    printf '\0end'
end
