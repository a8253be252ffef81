function _bash_agent_describe {
    builtin local __ba_flags __ba_name
    builtin printf '\0cwd /'
    builtin compgen -v | while IFS= builtin read -r __ba_name; do
        builtin printf '\0variable '
        builtin declare -p "$__ba_name"
    done
    builtin declare -F | while IFS=' ' builtin read -r _ __ba_flags __ba_name; do
        builtin printf '\0function -f %s ' "$__ba_name"
        builtin declare -f -- "$__ba_name"
    done
    builtin printf '\0aliases '
    builtin alias -p
    builtin printf '\0options '
    builtin shopt -p dotglob extglob failglob globstar nocaseglob nullglob
    builtin shopt -po noclobber pipefail
    builtin printf '\0end'
}
