#!/bin/sh
# Runs a skill, after its setup if that has not run here in its present form.
# Called through a link named after the skill, or as `skill NAME [ARGS]`.
name=${0##*/}
if [ "$0" = "$MOM_RUN/skill" ]; then name=$1; shift; fi
folder=$MOM_SKILLS/$name
done=$MOM_STATE/setup/$name
files() { (cd "$folder" && find . \( -name node_modules -o -name '*venv' \) -prune -o -print); }

if [ -f "$folder/setup" ] && ! cmp -s "$folder/setup" "$done"; then
    # One lock for all skills, because package managers refuse to run twice at once.
    # A setup that calls another skill already holds it.
    if [ -z "$MOM_IN_SETUP" ]; then exec 9>"$MOM_STATE/setup.lock"; flock 9; fi
    case " $MOM_IN_SETUP " in *" $name "*) ;; *)
        if ! cmp -s "$folder/setup" "$done"; then
            files >"$done.before"
            (cd "$folder" && MOM_IN_SETUP="$MOM_IN_SETUP $name" ./setup) </dev/null >"$done.log" 2>&1 9>&-
            code=$?
            made=$(files | grep -vxFf "$done.before")
            if [ -n "$made" ]; then echo "$made" >>"$folder/.made-by-setup"; fi
            if [ $code != 0 ]; then
                echo "$folder/setup failed:" >&2
                tail -n 40 "$done.log" >&2
                exit 1
            fi
            cp "$folder/setup" "$done"
        fi
    esac
    exec 9>&-
fi
program=${MOM_PROGRAM:-run}
unset MOM_PROGRAM
if [ "$program" = run ]; then { echo "$name" >>"$MOM_RUN/uses/$MOM_CALL"; } 2>/dev/null; fi
if [ "$program" = - ]; then cd "$folder" && exec bash -c "$1"; fi  # a command line, not a file
exec "$folder/$program" "$@"
