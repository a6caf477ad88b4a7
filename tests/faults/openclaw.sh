#!/bin/sh
# Stands before the real CLI, which `real` names. Files beside this one choose what it does.
here=$(dirname "$0")
real=$(cat "$here/real")

echo "$3 $4" >>"$here/calls"

# Each command that `crowded/` names fails once, as 2026.9's do while another writes to the shared database.
if rm "$here/crowded/$3" 2>/dev/null; then
    echo "SQLite source did not stabilize after 10 read-only inspection attempts" >&2
    exit 1
fi

case " $* " in
*" --dry-run "* | *" config validate "*)
    # Read-only answers depend on the config alone here, so the real CLI gives each of them once.
    answer="$here/../answers/$({ echo "$*"; cat "$(cat "$here/config")"; } 2>&1 | cksum | tr ' ' -)"
    if [ ! -e "$answer.code" ]; then
        "$real" "$@" >"$answer.out" 2>"$answer.err"
        code=$?
        [ "$code" -lt 128 ] || exit "$code"
        echo "$code" >"$answer.new" && mv "$answer.new" "$answer.code"
    fi
    cat "$answer.out"
    cat "$answer.err" >&2
    exit "$(cat "$answer.code")"
    ;;
*" reset "*)
    found=whole
    while read -r path; do [ -e "$path" ] || found=damaged; done <"$here/witnesses"
    echo "$found" >>"$here/resets"
    [ ! -e "$here/before-reset" ] || sh "$here/before-reset"
    [ -e "$here/after-reset" ] || exec "$real" "$@"
    "$real" "$@" && sh "$here/after-reset"
    exit 0
    ;;
*" gateway "*)
    [ ! -e "$here/service.py" ] || exec python "$here/service.py" "$@"
    ;;
*" memory "* | *" agent "*)
    # These take most of a run's time. Unless they are the point, they fail, and so does verification.
    [ -e "$here/verifies" ] || exit 1
    ;;
esac
exec "$real" "$@"
