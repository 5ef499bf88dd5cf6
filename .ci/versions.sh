#!/usr/bin/env bash
# The tests at both ends of the versions that pyproject.toml allows:
#
#     bash .ci/versions.sh lowest|newest [pytest's arguments]
#
# lowest    Python 3.11, and each direct dependency at its lower bound
# newest    the newest Python that every extra has wheels for, then the demo on the newest that the core has wheels for
#
# It needs micromamba, for the Pythons. They and the environments stay in EVOHASH_VERSIONS_HOME.
set -euo pipefail
cd "$(dirname "$0")/.."

home=${EVOHASH_VERSIONS_HOME:-/tmp/evohash-versions}
end=${1:-}

# Makes $home/NAME anew, so that nothing is left of an earlier resolution.
install() {
    local name=$1 python=$home/python-$2
    [ -x "$python/bin/python" ] || micromamba create -y -q -p "$python" -c conda-forge "python=$2"
    "$home/uv/bin/uv" venv -q --clear --python "$python/bin/python" "$home/$name"
    "$home/uv/bin/uv" pip install -q --python "$home/$name" "${@:3}"
}

if [ "$end" != lowest ] && [ "$end" != newest ]; then
    sed -n '2,9s/^# \?//p' .ci/versions.sh >&2
    exit 2
fi
shift
mkdir -p "$home"
if [ ! -O "$home" ]; then
    echo "$home belongs to another user. Set EVOHASH_VERSIONS_HOME to a folder of your own." >&2
    exit 1
fi
[ -x "$home/uv/bin/uv" ] || { python3 -m venv "$home/uv" && "$home/uv/bin/pip" install -q uv; }

# Numba's versions overwrite each other's cache.
NUMBA_CACHE_DIR=$(mktemp -d)
export NUMBA_CACHE_DIR
trap 'rm -rf "$NUMBA_CACHE_DIR"' EXIT

if [ "$end" = lowest ]; then
    install lowest 3.11 --resolution lowest-direct -e ".[test]"
else
    install newest 3.14 --upgrade -e ".[test]"
fi
"$home/$end/bin/pytest" -q -n auto --maxprocesses 4 --dist loadfile -m "not dinov2 and not haystack and not langchain" "$@"

if [ "$end" = newest ] && [ $# = 0 ]; then
    install newest-core 3.15 --upgrade -e .
    "$home/newest-core/bin/evohash" demo
fi
