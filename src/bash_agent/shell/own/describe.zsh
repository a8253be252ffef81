function _bash_agent_describe {
    builtin local __ba_name __ba_options="$(builtin setopt)"
    builtin emulate -L zsh
    builtin print -rn -- $'\0builtins\n\n'${(k)builtins} ${(k)reswords}
    for __ba_name in ${${(f)__ba_options}:#(interactive|login|monitor|shinstdin|zle|privileged|localoptions|*hist*)}; do
        builtin print -rn -- $'\0option\n'$__ba_name$'\n'"setopt $__ba_name"
    done
    builtin print -rn -- $'\0option\nfpath\n'"fpath=(${(j: :)${(q)fpath[@]}})"
    for __ba_name in ${(k)parameters[(I)[A-Za-z_]*]}; do
        case $parameters[$__ba_name] in
            scalar*export*) builtin print -rn -- $'\0export\n'$__ba_name$'\n'${(P)__ba_name} ;;
            *(special|readonly|hide|local|undefined)*) ;;
            *) builtin print -rn -- $'\0variable\n'$__ba_name$'\n' && builtin typeset -p -- $__ba_name ;;
        esac
    done
    for __ba_name in ${(k)functions}; do
        builtin print -rn -- $'\0function\n'$__ba_name$'\n' && builtin functions -- $__ba_name
    done
    for __ba_name in ${(k)aliases}; do
        builtin print -rn -- $'\0alias\n'$__ba_name$'\n'$aliases[$__ba_name]
    done
    for __ba_name in ${(k)galiases}; do
        builtin print -rn -- $'\0global\n'$__ba_name$'\n' && builtin alias -gL -- $__ba_name
    done
    builtin print -rn -- $'\0end'
}
