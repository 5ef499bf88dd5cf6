# shellcheck shell=bash
# A throwaway PostgreSQL with pgvector, on loopback, for the export tests:
#
#     source .ci/postgres.sh; start_postgres; trap stop_postgres EXIT
#
# start_postgres sets EVOHASH_TEST_POSTGRES and puts psql on PATH, unless the variable is set already.
# The programs come from conda-forge and stay in EVOHASH_POSTGRES_HOME, which the server's user must be able to read.

_postgres_home=${EVOHASH_POSTGRES_HOME:-/tmp/evohash-postgres}
_postgres_data=

# PostgreSQL refuses to run as root.
_as_postgres_user() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

start_postgres() {
    [ -z "${EVOHASH_TEST_POSTGRES:-}" ] || return 0
    if [ -e "$_postgres_home" ] && [ ! -O "$_postgres_home" ]; then
        echo "$_postgres_home belongs to another user. Set EVOHASH_POSTGRES_HOME to a folder of your own." >&2
        return 1
    fi
    if ! compgen -G "$_postgres_home/conda-meta/pgvector-*.json" >/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "micromamba is not installed, so there is no PostgreSQL: the pgvector tests will skip." >&2
            return 0
        fi
        (umask 022 && micromamba create -y -q -p "$_postgres_home" -c conda-forge postgresql pgvector) || return
    fi

    local bin=$_postgres_home/bin port password
    port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    password=$(python3 -c 'import secrets; print(secrets.token_hex(16))')
    _postgres_data=$(mktemp -d /tmp/evohash-postgres-data.XXXXXX)
    echo "$password" >"$_postgres_data/password"
    if [ "$(id -u)" = 0 ]; then chown -R nobody "$_postgres_data"; fi
    _as_postgres_user "$bin/initdb" --pgdata "$_postgres_data/data" --username evohash --auth scram-sha-256 \
        --pwfile "$_postgres_data/password" --encoding UTF8 --no-locale --no-sync >/dev/null || return
    if ! _as_postgres_user "$bin/pg_ctl" start --silent --wait --pgdata "$_postgres_data/data" \
        --log "$_postgres_data/log" -o "-h 127.0.0.1 -p $port -k '' -c fsync=off -c shared_buffers=1GB"; then
        cat "$_postgres_data/log" >&2
        return 1
    fi
    export EVOHASH_TEST_POSTGRES="postgresql://evohash:$password@127.0.0.1:$port/postgres"
    export PATH="$bin:$PATH"  # an older pg_dump refuses this server
}

stop_postgres() {
    [ -n "$_postgres_data" ] || return 0
    _as_postgres_user "$_postgres_home/bin/pg_ctl" stop --silent --mode immediate --pgdata "$_postgres_data/data" || true
    rm -rf "$_postgres_data"
    _postgres_data=
    unset EVOHASH_TEST_POSTGRES
}
