# Restores the snapshot beside this file, with sh and tar alone. Stop everything that uses
# the files listed below, then run `sh THIS-FILE` as their owner.
# Nothing of yours is deleted or merged: what is there now gets a name with `.aside-` in it.
# If a step fails, all the steps before it are taken back.
# To look without restoring: mkdir look && tar -xpzf ARCHIVE -C look
if tail -n 1 "$0" | grep -q "$(printf '\r')"; then echo "This file has Windows line ends. Save it with LF." >&2; exit 1; fi #
set -eu
umask 077

@CONTENTS@

stamp=$(date +%Y%m%dT%H%M%S)-$$
staging='' steps=0
# What is never renamed, in the words of mount(8).
fixed=$(PATH=$PATH:/sbin mount)

fail() { printf '%s\n' "$1" >&2; exit 1; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }
real() { (cd -P "${1%/*}/" 2>/dev/null && printf %s "${PWD%/}/${1##*/}") || printf %s "$1"; }
is_fixed() { case $fixed in *" on $(real "$1") type "* | *" on $(real "$1") ("*) ;; *) false ;; esac; }
holds_fixed() { case $fixed in *" on $(real "$1")/"*) ;; *) false ;; esac; }
inode() { ls -di "$1" | awk '{ print $1; exit }'; }
discard() { if is_folder "$1"; then chmod -R u+rwX "$1"; fi; rm -rf "$1"; }

# Before each change, `on_failure COMMAND ARGUMENT [ARGUMENT]` says how to take it back.
on_failure() { eval "how$steps=\$1 first$steps=\$2 second$steps=\${3-}"; steps=$((steps + 1)); }
move_back() { if exists "$1"; then ! exists "$2" && move "$1" "$2"; fi; }
remove_empty() { rmdir "$1" 2>/dev/null || true; }
roll_back() {
    trap '' HUP INT TERM
    while [ $((steps -= 1)) -ge 0 ]; do
        # What follows a failed step could discard a folder that now holds files of yours.
        eval "\$how$steps \"\$first$steps\" \"\$second$steps\"" ||
            fail "Not restored, and not all taken back. Nothing is deleted: look for names that end in $stamp."
    done
    fail "Not restored. Everything is as it was."
}
move() {
    if is_folder "$1" && [ ! -w "$1" ]; then
        # A folder can change its parent only while it is writable.
        chmod u+w "$1" || return
        if mv "$1" "$2"; then chmod u-w "$2"; else chmod u-w "$1" && false; fi
    else
        mv "$1" "$2"
    fi
}
make_folder() {
    if [ ! -d "$1/" ]; then
        make_folder "${1%/*}"
        on_failure remove_empty "$1"
        mkdir "$1"
    fi
}
rename() { make_folder "${2%/*}"; on_failure move_back "$2" "$1"; move "$1" "$2"; }

# Sets `folder` to the one in which names change when $1 is restored.
find_folder() {
    if is_folder "$1" && is_fixed "$1"; then folder=$1; else folder=${1%/*}; fi
    while [ -n "$folder" ] && ! exists "$folder"; do folder=${folder%/*}; done
}
need_room() {
    free=$(df -Pk "$1/" | awk 'NR == 2 { for (i = 2; i <= NF; i++) if ($i ~ /^[0-9]+%$/) { print $(i - 1); exit } }')
    [ "${free:-$2}" -ge "$2" ] || fail "Too little room in $1/: $2 KiB needed, $free free."
}
check_root() {
    if [ -n "$3" ]; then
        if [ -L "$1" ] && [ "$(readlink "$1")" = "$3" ]; then return; fi
        if is_folder "$1"; then
            case ${HOME-}/ in "$1"/*) fail "$1 was a link to $3, and is now a folder that holds your home." ;; esac
        fi
    fi
    find_folder "$1"
    [ -d "$folder/" ] && [ -w "$folder/" ] || fail "No right to write in $folder/, which $1 needs."
    if [ -z "$staging" ]; then
        staging=$folder/.restoring-$stamp
        need_room "$folder" "$all_kib"
    fi
    need_room "$folder" "$2"
}

# A stand-in is another name that the runbook gave to an original. It goes once all else is done.
retire_stand_in() {
    if [ -L "$1" ] && { [ "$(readlink "$1")" = "$2" ] || { [ ! -L "$2" ] && [ "$1" -ef "$2" ]; }; }; then
        rename "$1" "$2.stand-in-$stamp"
    elif exists "$1" && ! is_folder "$1" && [ "$(inode "$1")" = "$(inode "$2")" ]; then
        rename "$1" "$2.stand-in-$stamp"
    fi
}
prefer_original() {
    if exists "$2"; then
        fixed="$fixed on $(real "$2") ("
        retire_stand_in "$1" "$2"
    fi
}
return_original() {
    if exists "$2"; then
        retire_stand_in "$1" "$2"
        if exists "$1"; then rename "$1" "$1.aside-$stamp"; fi
        rename "$2" "$1"
    fi
}
# The path must not lead out of the unpacked tree through a link in it.
skip_older_copy() {
    if exists "$2" && [ "$(real "$staging$1")" = "$(real "$staging")$1" ]; then discard "$staging$1"; fi
}
drop_stand_in() { rm -f "$2.stand-in-$stamp"; }

# `swap PATH ASIDE UNPACKED`. A mount point stays, with the folders above it: their contents are swapped.
swap() {
    if [ -L "$1" ] && [ -L "$3" ] && [ "$(readlink "$1")" = "$(readlink "$3")" ]; then
        return
    elif is_fixed "$1" && { ! exists "$3" || cmp -s "$1" "$3"; }; then
        return
    elif is_folder "$1" && { is_fixed "$1" || holds_fixed "$1"; }; then
        if is_fixed "$1"; then set -- "$1" "$1/.aside-$stamp" "$3"; fi
        if exists "$3"; then
            is_folder "$3" || fail "$1 holds a mount point, and is no folder in the snapshot."
            chmod u+rwx "$3"
        fi
        for name in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if exists "$name" && ! exists "$3/${name##*/}"; then swap_within "$@" "${name##*/}"; fi
        done
        for name in "$3"/* "$3"/.[!.]* "$3"/..?*; do
            if exists "$name"; then swap_within "$@" "${name##*/}"; fi
        done
    else
        if is_fixed "$1"; then fail "$1 is a mounted file, and differs from the snapshot's."; fi
        if exists "$3"; then
            make_folder "${1%/*}"
            on_failure discard "${1%/*}/.new-$stamp"
            if [ ! -w "${3%/*}" ]; then chmod u+w "${3%/*}"; fi
            move "$3" "${1%/*}/.new-$stamp"  # a copy, if it goes to another disk
        fi
        if exists "$1"; then rename "$1" "$2"; fi
        if exists "${1%/*}/.new-$stamp"; then rename "${1%/*}/.new-$stamp" "$1"; fi
    fi
}
swap_within() { case $4 in lost+found | *-"$stamp") ;; *) swap "$1/$4" "$2/$4" "$3/$4" ;; esac; }
swap_root() { swap "$1" "$1.aside-$stamp" "$staging$1"; }

trap roll_back EXIT
trap 'exit 1' HUP INT TERM

# 1. Check the archive, the rights and the room.
beside=$(dirname -- "$0")/${archive##*/}
if [ -e "$beside" ]; then archive=$beside; fi
[ -r "$archive" ] || fail "Put ${archive##*/} beside this file."
[ $(($(wc -c <"$archive"))) -eq "$archive_bytes" ] && gzip -t <"$archive" || fail "The archive is damaged."
unsound=$(each_skipped echo)
[ -z "$unsound" ] || [ "${1-}" = anyway ] ||
    fail "The snapshot has no sound copy of these. To restore all the same, add the word anyway: $unsound"
each_root check_root

# 2. Unpack into a new folder.
: "${staging:=${TMPDIR:-/tmp}/.restoring-$stamp}"
on_failure discard "$staging"
mkdir "$staging"
tar -xpzf - -C "$staging" <"$archive"

# 3. Swap. An original that an interrupted reset left under another name is newer than the snapshot's copy.
each_displaced skip_older_copy
each_displaced prefer_original
each_root swap_root
each_displaced return_original

trap - EXIT
each_displaced drop_stand_in
discard "$staging"
echo "Restored. What was there before has a name that ends in .aside-$stamp"
