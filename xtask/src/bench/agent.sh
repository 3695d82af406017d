#!/bin/bash
# The agent on a busy machine. It has to be the first process of a PID namespace, so that the whole system is only this.
# Usage: agent.sh BPROF busy FLASK_DRIVER JVM_DRIVER, or agent.sh BPROF churn SECONDS. It prints rows of a table.
set -euo pipefail
bprof=$1

cpu_ns() { cat /proc/"$1"/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
switches() { awk '$1 == "ctxt" { print $2 }' /proc/stat; }
open_files() { find /proc/"$1"/fd -mindepth 1 | wc -l; }
mapped_files() { awk '$6 ~ /^\// { print $6 }' /proc/"$1"/maps | sort -u | wc -l; }
# Its resident pages, now (VmRSS) or at their peak (VmHWM), and its BPF maps once.
megabytes() {
    local resident mapped maps
    resident=$(awk -v key="$2:" '$1 == key { print $2 }' /proc/"$1"/status)
    mapped=$(awk '/^[0-9a-f]+-/ { is_map = /bpf-map/ } $1 == "Rss:" && is_map { sum += $2 } END { print sum }' /proc/"$1"/smaps)
    maps=$(awk '$1 == "memlock:" { size = $2 } $1 == "map_id:" && !seen[$2]++ { sum += size } END { print sum }' /proc/"$1"/fdinfo/*)
    echo $((((resident - mapped) * 1024 + maps) / 1000000))
}
# The mean size of the files in a folder, without the first two.
mean_kb() { find "$1" -maxdepth 1 -type f -printf '%f %s\n' | sort | awk -v n="$2" 'NR > 2 { sum += $2 } END { printf "%.0f", sum / (n - 2) / 1000 }'; }

load() {
    local postgres=(/usr/lib/postgresql/*/bin)
    chmod 755 . && install -d -o postgres database
    as_postgres() { setpriv --reuid=postgres --regid=postgres --clear-groups "${postgres[0]}/$1" "${@:2}"; }
    as_postgres initdb database
    as_postgres pg_ctl start -D database -o "-c listen_addresses= -c fsync=off -k $PWD/database"
    as_postgres pgbench -h "$PWD/database" -i -s 5 postgres
    as_postgres pgbench -h "$PWD/database" -c 4 -T 3600 postgres &
    redis-server --port 0 --unixsocket redis --save '' &
    until redis-cli -s redis ping; do sleep 0.1; done
    redis-benchmark -s redis --csv -t set -r 10000 -n 2000000000 &
    yes | sh -c "$1" &
    yes | sh -c "$2" &
    sleep 20
}

busy() {
    local mode backend agent began used switched folder
    load "$1" "$2" >load.log 2>&1
    for mode in oncpu wall; do
        for backend in folder pyroscope otlp; do
            # The port is closed, so the requests stay on disk to be weighed.
            rm -rf bprof-windows
            folder=bprof-windows/unsent-$backend
            if [ $backend = folder ]; then
                folder='bprof-windows'
                "$bprof" agent --mode $mode 2>agent.log &
            else
                "$bprof" agent --mode $mode "--$backend" http://127.0.0.1:9 2>agent.log &
            fi
            agent=$!
            sleep 25
            began=$(date +%s%N) used=$(cpu_ns $agent) switched=$(switches)
            sleep 60
            used=$(($(cpu_ns $agent) - used)) switched=$((($(switches) - switched) / 60))
            used=$(awk "BEGIN { printf \"%.2f\", 100 * $used / $(($(date +%s%N) - began)) / $(nproc) }")
            echo "| \`$mode\`, $backend | $used% | $(megabytes $agent VmHWM) | $(mean_kb $folder 8) | $switched |"
            kill $agent && wait $agent
        done
    done
}

churn() {
    local agent step first
    "$bprof" agent 2>agent.log &
    agent=$! first=$(awk '$1 == "processes" { print $2 }' /proc/stat)
    sh -c 'while :; do /bin/true; done' &
    sleep 5
    for step in 1 2 3 4 5 6; do
        sleep $(($1 / 6))
        echo "| $((step * $1 / 360)) | $(($(awk '$1 == "processes" { print $2 }' /proc/stat) - first))" \
            "| $(megabytes $agent VmRSS) | $(megabytes $agent VmHWM) | $(open_files $agent) | $(mapped_files $agent) |"
    done
}

"${@:2}"
