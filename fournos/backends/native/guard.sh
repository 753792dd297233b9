# Stops a pod's programs when its lease has expired. It needs neither the API server nor the kubelet.
#
# It runs in two containers, so that either can be killed. At the expiry the first exits, which is how a pod's status
# comes to tell of it, and the spare does the stopping. That takes only builtins: the pod may be unable to fork.
#
# NAME is this one's, and FIRST and SPARE are those of both. LEASE is a file that holds the expiry, in Unix seconds.
# STATE is a folder that both share, REPORT the termination message's file, and GRACE the pod's grace period.
# GATES are paths in STATE, one for each of the template's containers: a file there keeps that container from starting,
# and the kubelet makes a folder there when it starts it. None starts in the last MARGIN seconds of a lease.
# The spare's preStop hook writes to $STATE/stopping, when the kubelet begins to stop the pod.

refuse() {
    echo "$1" | tee "$REPORT" >&2
    exit 78
}

# Sets command, state and parent. False for a process that has ended.
inspect() {
    line=
    read -r line 2>/dev/null <"$1/stat"
    command=${line#*\(} && command=${command%\) *}
    line=${line##*\) } && state=${line%% *}
    line=${line#* } && parent=${line%% *}
    [ -n "$state" ] && [ "$state" != Z ]
}

is_program() {
    [ "$1" != /proc/1 ] && inspect "$1" && [ "$command" != "$FIRST" ] && [ "$command" != "$SPARE" ]
}

any_program() {
    for process in /proc/[0-9]*; do is_program "$process" && return; done
    return 1
}

spare_works() {
    for process in /proc/[0-9]*; do inspect "$process" && [ "$command" = "$SPARE" ] && [ "$state" != T ] && return; done
    return 1
}

# Sets owner to guard, sidecar or program, by what the process's container mounts. False for one that has ended.
find_owner() {
    owner=
    while read -r _ _ _ source target _; do
        owner=program
        [ "$target" = "$STATE" ] && owner=guard && break
        case $source in */gate-sidecar-*/open*) owner=sidecar && break ;; esac
    done 2>/dev/null <"$1/mountinfo"
    [ -n "$owner" ]
}

# Whether the expiry would interrupt something that the kubelet does not start again. If not, sets sidecars.
has_begun() {
    sidecars=
    [ -e "$STATE/$SPARE.armed" ] || return 1
    for gate in "$STATE"/gate-main-*; do [ -d "$gate" ] && return; done
    for process in /proc/[0-9]*; do
        is_program "$process" && find_owner "$process" || continue
        [ "$owner" = program ] && return
        [ "$owner" = sidecar ] && sidecars="$sidecars ${process#/proc/}"
    done
    return 1
}

close_gates() {
    for gate in $GATES; do [ -e "$STATE/$gate" ] || true 2>/dev/null >"$STATE/$gate"; done
}

# A native sidecar would be restarted through the folder that it left. This forks, so it never precedes our signals.
lock_out_sidecars() {
    for gate in "$STATE"/gate-sidecar-*; do [ -d "$gate" ] && rm -rf "$gate"; done
    close_gates
}

open_gates() {
    for gate in $GATES; do [ -f "$STATE/$gate" ] && rm -f "$STATE/$gate"; done
}

# Sets number. The kubelet replaces the lease's file by swapping links, which can fail one read.
read_number() {
    for _ in 1 2 3; do
        number=
        read -r number 2>/dev/null <"$1"
        case $number in '' | 0* | *[!0-9]* | ????????????*) ;; *) return 0 ;; esac
    done
    return 1
}

# Sets expiry.
has_expired() {
    if read_number "$STATE/expired"; then
        expiry=$number
    elif read_number "$LEASE"; then
        expiry=$number
        [ "$EPOCHSECONDS" -ge "$expiry" ]
    else
        expiry=$EPOCHSECONDS
    fi
}

pause() {
    read -r -t 0.1 _ <&3
}

# Anywhere else, `kill -1` would reach processes that are not the pod's. There, a runtime starts us from outside the
# namespace, and PID 1 only holds it open: it has no children before the first program has run.
elsewhere="it is not in a pod's shared process namespace"
[ "$$" != 1 ] && [ "$PPID" = 0 ] && [ -d "$STATE" ] || refuse "$elsewhere"
if [ ! -e "$STATE/$NAME.armed" ]; then
    for process in /proc/[0-9]*; do inspect "$process" && [ "$parent" = 1 ] && refuse "$elsewhere"; done
fi
[ -n "$EPOCHSECONDS" ] || refuse "its image's sh has no EPOCHSECONDS: use BusyBox 1.35 or bash 5, or newer"
while read -r field value; do [ "$field" = CapEff: ] && capabilities=$value; done <"/proc/$$/status"
[ $((0x${capabilities:-0} & 32)) != 0 ] || refuse "it lacks the capability KILL"
[ -p "$STATE/$NAME.pipe" ] || mkfifo "$STATE/$NAME.pipe" || refuse "its image has no mkfifo"
exec 3<>"$STATE/$NAME.pipe"
command -v rm >/dev/null || refuse "its image has no rm"
[ "$NAME" = "$SPARE" ] && true >"$STATE/stopping"
for process in /proc/[0-9]*; do
    inspect "$process" && [ "$command" = "$FIRST" ] && ! kill -0 "${process#/proc/}" && inspect "$process" &&
        refuse "its signals do not reach another container"
done
# The name tells a guard from a program, and keeps `pkill sh` away.
printf %s "$NAME" >"/proc/$$/comm" || refuse "it cannot name its process"

# All but KILL, TERM, CHLD and STOP.
signal=0
while [ $((signal += 1)) -le 64 ]; do
    case $signal in 9 | 15 | 17 | 19) ;; *) trap '' "$signal" 2>/dev/null ;; esac
done
# SIGTERM may come from the kubelet or from a program, so it counts only when there is nothing left to guard.
dismissed=
trap 'dismissed=yes' TERM

while true; do
    if has_expired; then
        close_gates
        [ -s "$STATE/expired" ] || has_begun && break
        # A kubelet passes on no renewal while it pulls an image. The start waits for one, and the sidecars start again.
        [ -n "$sidecars" ] && kill -KILL $sidecars 2>/dev/null
        lock_out_sidecars
    elif [ $((EPOCHSECONDS + MARGIN)) -ge "$expiry" ]; then
        close_gates
    else
        open_gates
        [ -e "$STATE/$NAME.armed" ] || true >"$STATE/$NAME.armed"
    fi
    # The container that checks our signals leaves its PID here.
    [ -s "$STATE/check" ] && read_number "$STATE/check" && true >"$STATE/check" && kill -TERM "$number"
    [ -n "$dismissed" ] && ! any_program && exit 0
    pause
done

# No renewal and no restart undoes this.
[ -s "$STATE/expired" ] || echo "$expiry" >"$STATE/expired"
echo "The lease expired at $expiry" >"$REPORT"
echo "The lease expired at $expiry"

sent=
while true; do
    close_gates
    if [ "$NAME" = "$FIRST" ] && spare_works; then
        lock_out_sidecars
        exit 75
    fi
    pause  # The first's exit is to be seen before a program's.
    # No renewal reaches a pod that is being stopped. Its programs have had their SIGTERM, and may not survive a second.
    [ -z "$sent" ] && [ -s "$STATE/stopping" ] && sent=TERM
    if [ -z "$sent" ]; then
        # As from the kubelet, it goes to each container's first process; and to orphans, to whom nobody would pass it on.
        # A native sidecar may be needed to save a checkpoint. The kubelet stops it afterwards, or else SIGKILL does.
        for process in /proc/[0-9]*; do
            is_program "$process" && [ "$parent" -le 1 ] || continue
            case $GATES in *gate-sidecar-*) find_owner "$process" && [ "$owner" = sidecar ] && continue ;; esac
            kill -TERM "${process#/proc/}"
        done 2>/dev/null
        sent=TERM
    fi
    # One call reaches every process but this one and PID 1, however fast they fork.
    if [ "$EPOCHSECONDS" -ge $((expiry + GRACE)) ] && { [ "$sent" = TERM ] || any_program; }; then
        kill -KILL -1 2>/dev/null
        sent=KILL
        lock_out_sidecars
    fi
    [ -n "$dismissed" ] && ! any_program && exit 75
done
