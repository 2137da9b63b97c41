#!/bin/sh
# Stands between containerd and runc. A simulated machine has CPUs and NUMA nodes that the kernel
# lacks, so a set that names one becomes all the real ones. containerd's own spec is not changed.
# The rig sets RUNC and BUSYBOX.

fit() {
    read -r cpus </sys/devices/system/cpu/online
    read -r mems </sys/devices/system/node/has_memory
    # shellcheck disable=SC2016
    "$BUSYBOX" awk -v cpus="$cpus" -v mems="$mems" '
        function last(list) { sub(/"$/, "", list); sub(/.*[-,"]/, "", list); return list + 0 }
        function fit(key, real) {
            key = "\"" key "\":\""
            if (match($0, key "[-0-9,]+\"") && last(substr($0, RSTART, RLENGTH)) > last(real))
                $0 = substr($0, 1, RSTART - 1) key real substr($0, RSTART + RLENGTH - 1)
        }
        { fit("cpus", cpus); fit("mems", mems); print }'
}

previous=
for argument; do
    if [ "$previous" = --bundle ]; then
        spec=$(fit <"$argument/config.json") && printf '%s\n' "$spec" >"$argument/config.json"
    elif [ "$argument" = update ]; then
        fit | "$RUNC" "$@"
        exit
    fi
    previous=$argument
done
exec "$RUNC" "$@"
