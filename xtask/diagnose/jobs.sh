#!/bin/bash
# The jobs of `cargo xtask diagnose`. The argument names one. It starts in an empty folder, as the first process of its
# PID namespace, so whatever it leaves running ends with it.
set -eu
ip link set lo up

record() { "$BPROF" "$1" -o out.txt -o out.pb.gz "${@:2}"; }
watch() { sleep 1; record "${2:-wall}" -p "$1" -d 4; }
await() { until "$@"; do sleep 0.1; done; }
listens() { : <>"/dev/tcp/127.0.0.1/$1"; }

postgres() {
    PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
    export PGHOST=$PWD PGUSER=postgres
    runuser -u postgres -- initdb --no-sync -A trust data
    runuser -u postgres -- pg_ctl -D data -o "-k $PWD" start
    pgbench -i -s 1
}

busy_postgres() { postgres; pgbench -n -S -c 4 -T 60 & }

postgres_table() {
    busy_postgres
    yes 'BEGIN; LOCK TABLE pgbench_accounts; SELECT pg_sleep(0.4); COMMIT; SELECT pg_sleep(0.05);' | psql &
    watch "$(head -1 data/postmaster.pid)"
}

postgres_stuck() {
    busy_postgres
    { sleep 0.5; echo 'BEGIN; LOCK TABLE pgbench_accounts;'; sleep 60; } | psql &
    watch "$(head -1 data/postmaster.pid)"
}

sql() { mariadb --no-defaults -S "$PWD/socket" "$@"; }

mariadb_install() { mariadb-install-db --no-defaults --user=mysql --datadir="$PWD/data"; }

mariadb_server() {
    mariadbd --no-defaults --user=mysql --datadir="$PWD/data" --socket="$PWD/socket" "$@" &
    server=$!
    await sql test -e 'CREATE TABLE stock (id INT PRIMARY KEY, n INT); INSERT INTO stock VALUES (1, 0)'
}

mariadb_row() {
    mariadb_install
    mariadb_server
    yes 'BEGIN; UPDATE stock SET n = 0 WHERE id = 1; DO SLEEP(0.3); COMMIT;' | sql test &
    for _ in 1 2 3 4; do yes 'UPDATE stock SET n = n + 1 WHERE id = 1;' | sql test & done
    watch "$server"
}

mariadb_disk() {
    mariadb_install
    mkdir real slow
    mv data/ib_logfile0 real
    bindfs --write-rate=200k real slow
    mariadb_server --innodb-log-group-home-dir="$PWD/slow"
    yes 'UPDATE stock SET n = n + 1 WHERE id = 1;' | sql test &
    watch "$server"
}

slow_upstream() {
    /usr/bin/python3 - <<'END' &
import http.server, time
class Slow(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.2)
        super().do_GET()
http.server.ThreadingHTTPServer(("127.0.0.1", 8081), Slow).serve_forever()
END
    await listens 8081
}

nginx_server() {
    slow_upstream
    cat >nginx.conf <<END
daemon off; worker_processes 2; pid $PWD/pid;
events {}
http { access_log off; server { listen 127.0.0.1:8080; location / { proxy_pass http://127.0.0.1:8081; } } }
END
    nginx -e stderr -c "$PWD/nginx.conf" &
    server=$!
    await listens 8080
    ab -c 4 -t 60 http://127.0.0.1:8080/ &
}

nginx_upstream() { nginx_server; watch "$server"; }
nginx_calls() { nginx_server; watch "$server" syscalls; }

redis_fsync() {
    redis-server --bind 127.0.0.1 --save '' --appendonly yes --appendfsync always &
    server=$!
    await listens 6379
    redis-benchmark -q -c 4 -t set -n 100000000 &
    watch "$server"
}

redis_keys() {
    redis-server --bind 127.0.0.1 --save '' --enable-debug-command yes &
    server=$!
    await redis-cli debug populate 4000000
    redis-benchmark -q -c 20 -t get -n 100000000 &
    while sleep 1.5; do redis-cli keys 'session:*'; done &
    watch "$server"
    redis-cli slowlog get 3 | paste -s >>out.txt
}

memcached_hogs() {
    taskset -c 0 memcached -u nobody -l 127.0.0.1 &
    server=$!
    await listens 11211
    for _ in 1 2 3 4; do taskset -c 0 sha1sum /dev/zero & done
    while :; do memcslap --servers=127.0.0.1 --concurrency=4 --test=set; done &
    watch "$server"
}

tokio_blocking() {
    "$BUILT/quotes" &
    server=$!
    await listens 8080
    ab -c 1 -t 60 http://127.0.0.1:8080/ &
    watch "$server"
}

rayon_mutex() { RAYON_NUM_THREADS=4 record wall -- "$BUILT/batch"; }

make_serial() {
    cat >Makefile <<'END'
all: $(foreach n,1 2 3 4 5 6,$n.o)
%.o: assets.xz; echo 'int f$*() { return 1; }' | g++ -O2 -x c++ -c - -o $@
assets.xz: ; head -c 6000000 /dev/urandom >assets && xz assets
END
    record wall -- make -j2
}

make_alone() {
    cat >Makefile <<'END'
assets.xz: $(foreach n,1 2 3 4,$n.o); head -c 6000000 /dev/urandom >assets && xz assets
%.o: ; printf '#include <regex>\nint f$*() { return 1; }' | g++ -O2 -x c++ -c - -o $@
END
    record wall -- make -j2
}

store() {
    PYTHONDONTWRITEBYTECODE=1 gunicorn --bind=127.0.0.1:8080 --pythonpath="$APPS" "$@" store:app &
    server=$!
    await listens 8080
}

gunicorn_gil() {
    store --threads=4
    ab http://127.0.0.1:8080/refresh
    ab -c 4 -t 60 http://127.0.0.1:8080/ &
    watch "$server"
}

gunicorn_query() {
    postgres
    store --workers=2
    ab -c 1 -t 60 http://127.0.0.1:8080/orders &
    watch "$server"
}

asyncio_blocking() {
    slow_upstream
    /usr/bin/python3 "$APPS/rates.py" &
    server=$!
    await listens 8080
    ab -c 4 -t 60 http://127.0.0.1:8080/ &
    watch "$server"
}

# The first argument is the number of clients, and the others start the server.
under_load() {
    "${@:2}" &
    server=$!
    await listens 8080
    ab -c "$1" -t 60 -n 10000000 http://127.0.0.1:8080/ &
    watch "$server"
}

java_monitor() { javac -d . "$PROGRAMS/Checkout.java"; under_load 8 java -Xmx300m Checkout; }
node_blocking() { under_load 2 node "$PROGRAMS/search.js" blocked; }
node_stalling() { under_load 2 node "$PROGRAMS/search.js" blocked 1500; }
go_mutex() { go build -ldflags='-s -w' "$PROGRAMS/stats.go"; under_load 32 ./stats; }

"$1" >&2
