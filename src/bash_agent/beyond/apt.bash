# Stands in for apt, apt-get and sudo in a rehearsal, which has no privileges and changes nothing.
# Each note is a NUL, a line with the arguments, the simulation's output, and a line that says it has ended.
here=${0%/*} name=${0##*/}

if [[ $name = sudo ]]; then
    while [[ $1 = -* ]]; do
        case $1 in
        -u | --user) [[ $2 = root ]] && shift || exit 1 ;; # another user's logins are not known here
        -u* | --user=*) [[ $1 = *root ]] || exit 1 ;;
        -[gpCT]) shift ;;
        esac
        shift
    done
    exec env "${@/#\/usr\/bin\/apt/apt}"
fi

real=$(PATH=${PATH//"$here":/} command -v "$name") || exit 127
verb=
for word; do
    case $word in
    --simulate | --just-print | --dry-run | --recon | --no-act | --download-only | --print-uris | --assume-no)
        exec "$real" "$@" ;;
    --*) ;;
    -*) [[ $word =~ ^-[qyfmuV]*[sd][qyfmuVsd]*$ ]] && exec "$real" "$@" ;;
    update | clean | autoclean | install | reinstall | remove | purge | autoremove | auto-remove | autopurge | \
        upgrade | dist-upgrade | full-upgrade | dselect-upgrade | build-dep | satisfy | list | search | show)
        verb=${verb:-$word} ;;
    esac
done

case $verb in
'' | list | search | show) exec "$real" "$@" ;;
clean | autoclean) ;;
update) printf '\0update\n' >>"$notes" ;;
*)
    printf '\0%s\n' "${*//$'\n'/ }" >>"$notes"
    LC_ALL=C "$real" --simulate "$@" >>"$notes" 2>&1
    # It has not failed for real until the lists are new, so what follows is rehearsed in any case.
    echo ended >>"$notes"
    ;;
esac
