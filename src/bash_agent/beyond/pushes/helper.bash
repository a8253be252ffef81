# Stands in for every git remote in a rehearsal, as gitremote-helpers(7) describes. The remote has what its
# tracking branches say. So git itself works out what to push, and refuses what it would refuse.
remote=$1 url=${2#stand-in::} is_dry=false

note() (IFS=$'\t' && echo "$*" >>"$notes")

# A line with the commit and the name of each ref that the last fetch found.
fetched() {
    git config --get-all "remote.$remote.fetch" | while IFS=: read -r theirs ours; do
        theirs=${theirs#+}
        [[ $ours ]] && git for-each-ref --format='%(objectname) %(refname) %(symref)' "${ours%%\**}" |
            while read -r commit name is_symbolic; do
                [[ $is_symbolic || $name != $ours ]] || echo "$commit ${theirs%%\**}${name#"${ours%%\**}"}"
            done
    done
}

# No ref tracks a remote's tags, but git deletes one by its short name only if the remote lists it.
tags_to_delete() {
    local pusher words
    read -r _ _ _ pusher _ <"/proc/$PPID/stat"
    mapfile -d '' words <"/proc/$pusher/cmdline"
    for word in "${words[@]:2}"; do
        [[ $word = :* || " ${words[*]} " =~ \ (-d|--delete)\  ]] &&
            commit=$(git rev-parse --quiet --verify "refs/tags/${word#:}") && echo "$commit refs/tags/${word#:}"
    done
}

while read -r verb rest; do
    case $verb in
    capabilities) [[ -e ${url#file://} ]] && printf 'connect\n\n' || printf 'fetch\npush\noption\nobject-format\n\n' ;;
    connect) echo && exec git "${rest#git-}" "${url#file://}" ;; # a folder, whose changes are those of files
    option)
        [[ $rest = 'dry-run true' ]] && is_dry=true
        echo ok
        ;;
    list)
        refs=$(fetched)
        if [[ $rest = for-push ]]; then
            note remote "$(git rev-parse --path-format=absolute --git-common-dir)" "$remote" "$url"
            while read -r commit name; do [[ $name ]] && note has "$name" "$commit"; done <<<"$refs"
            refs+=$'\n'$(tags_to_delete)
        fi
        echo ":object-format $(git rev-parse --show-object-format)"
        grep . <<<"$refs"
        echo
        ;;
    push)
        source=${rest%:*} name=${rest##*:}
        $is_dry || note push "$name" "$([[ $source ]] && git rev-parse "${source#+}")" "${source%%[^+]*}"
        answers+="ok $name"$'\n'
        ;;
    fetch) answers+= ;;
    '')
        [[ -v answers ]] || exit 0
        echo "$answers"
        unset answers
        ;;
    esac
done
