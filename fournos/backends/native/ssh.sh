#!/bin/sh
# The ssh that mpirun runs. Cluster DNS learns of a pod some time after it starts, and MPI would not wait for that.

# Hydra tells a worker to call back by one of the launcher's names. Tell it the address instead.
ours=$(grep -E "^[0-9.]+\s.*\.svc\..*\s$(uname -n)\$" /etc/hosts)
address=${ours%%[!0-9.]*}
expected=option previous= key=
for word; do
    shift
    # After the host comes the remote command, whose flags are not ssh's.
    case $expected:$word in
        option:-q) continue ;; # Intel's flag would hide the complaint that is looked for below.
        option:--) expected=command ;;
        option:-*[BDEFIJLOPQRSWbceilmopw]?*) ;; # It carries its own value, like -p22.
        option:-*[BDEFIJLOPQRSWbceilmopw]) expected=value ;;
        option:-* | value:*) expected=option ;;
        *) expected=command ;;
    esac
    # fsGroup opens the key to its group, and ssh refuses such a key to its owner. A private copy will do.
    if [ "$expected:$previous" = option:-i ] && [ -O "$word" ] && ls -lL "$word" | grep -q '^-...r'; then
        key=$(mktemp -p /dev/shm) && cat "$word" > "$key" && word=$key
    fi
    for name in $ours; do
        case $word in "$name" | "$name":*) word=$address${word#"$name"} ;; esac
    done
    set -- "$@" "$word"
    previous=$word
done

# ssh gives up at once on a name that does not resolve, whatever ConnectionAttempts says.
deadline=$(($(date +%s) + @STARTUP_TIMEOUT@))
log=$(mktemp -p /dev/shm)
while true; do
    ssh -E "$log" "$@"
    status=$?
    cat "$log" >&2
    # Only these prove that the command has not run.
    grep -Eq '^ssh: (Could not resolve hostname|connect to host)' "$log" || break
    [ "$(date +%s)" -lt $deadline ] || break
    : > "$log"
    sleep 2
done
rm "$log" $key
exit $status
