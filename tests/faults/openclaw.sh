#!/bin/sh
# Stands before the CLI that `real` names. Files beside this one choose what it does.
here=${0%/*}
read -r real <"$here/real"

case " $* " in
*" --dry-run "* | *" config validate "*)
    # Read-only answers depend on the config alone here, so the CLI gives each of them once.
    [ ! -e "$here/before-question" ] || sh "$here/before-question"
    read -r config <"$here/config"
    answer="$here/../answers/$({ echo "$*"; cat "${OPENCLAW_CONFIG_PATH:-$config}"; } 2>&1 | cksum | tr ' ' -)"
    if [ ! -e "$answer.whole" ]; then
        "$real" "$@" >"$answer.out" 2>"$answer.err"
        code=$?
        [ "$code" != 0 ] || : >"$answer.whole"
    fi
    cat "$answer.out"
    cat "$answer.err" >&2
    exit "${code:-0}"
    ;;
*" reset --scope "*)
    found=whole
    while read -r path; do [ -e "$path" ] || found=damaged; done <"$here/witnesses"
    echo "$found" >>"$here/resets"
    [ ! -e "$here/before-reset" ] || sh "$here/before-reset"
    [ -e "$here/after-reset" ] || exec "$real" "$@"
    "$real" "$@" && sh "$here/after-reset"
    exit 0
    ;;
*" gateway status "* | *" gateway stop "* | *" gateway start "*)
    [ ! -e "$here/service.py" ] || exec python "$here/service.py" "$@"
    ;;
esac
exec "$real" "$@"
