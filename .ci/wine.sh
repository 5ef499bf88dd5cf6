#!/usr/bin/env bash
# Tests in Windows's Python, under Wine: the README's example, the command line's arguments, and the store.
#
#     bash .ci/wine.sh [pytest's arguments, for other tests]
#
# It needs Debian's wine, wine64 and binutils on x86-64, and micromamba. The rest stays in EVOHASH_WINE_HOME.
set -euo pipefail
cd "$(dirname "$0")/.."

home=${EVOHASH_WINE_HOME:-/tmp/evohash-wine}
mkdir -p "$home"
if [ ! -O "$home" ]; then
    echo "$home belongs to another user. Set EVOHASH_WINE_HOME to a folder of your own." >&2
    exit 1
fi
windows_path() { echo "Z:${1//\//\\}"; }

[ -x "$home/uv/bin/uv" ] || { python3 -m venv "$home/uv" && "$home/uv/bin/pip" install -q uv; }
[ -f "$home/python/python.exe" ] || micromamba create -y -q -p "$home/python" --platform win-64 -c conda-forge python=3.11
"$home/uv/bin/uv" pip install -q --target "$home/site" --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
    --upgrade --only-binary :all: -r pyproject.toml --extra images --extra formats hypothesis pandas pytest pytest-timeout pytest-xdist

# NumPy crashes on Wine's own C runtime. Without the debugger, a crash ends the process and does not wait.
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d'
trap 'wineserver -k || true' EXIT
random_dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -f "$home/prefix-is-ready" ]; then
    timeout 300 wineboot -i </dev/null
    timeout 300 wine winecfg -v win10 </dev/null
    if [ ! -f "$random_dll" ]; then  # wheels made with Rust need it, and Wine 8 has none
        printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/random.def"
        ld -m i386pep --shared -e 0 "$home/random.def" -o "$random_dll"
    fi
    wineserver -w
    touch "$home/prefix-is-ready"
fi

WINEPATH="$(windows_path "$home/python");$(windows_path "$home/python/Library/bin")"
PYTHONPATH="$(windows_path "$PWD/src");$(windows_path "$home/site")"
NUMBA_CACHE_DIR=$(windows_path "$home/kernels")
export WINEPATH PYTHONPATH NUMBA_CACHE_DIR
unset EVOHASH_TEST_DATA EVOHASH_JUDGE EVOHASH_TEST_POSTGRES

# Python under Wine takes a pipe for its output, but not every file or terminal.
run_tests() {
    timeout 1200 wine "$home/python/python.exe" -m pytest -q --tb=short --timeout 400 \
        -o "cache_dir=$(windows_path "$home/pytest")" "$@" </dev/null 2>&1 | cat
}

if [ $# != 0 ]; then
    run_tests "$@"
    exit
fi
# Left out: the tests of what a search finds, which are the same on every system and mostly compile.
tests=(tests/test_readme.py::test_the_readme tests/cli/test_process.py tests/collection tests/runtime)
tests+=(--ignore-glob '*test_cell*' --ignore-glob '*test_compressed*')
tests+=(--ignore-glob '*test_searching*' --ignore-glob '*test_duplicates*' -k 'not drift and not recall')
# Wine's own processes and locks can fail by chance, so what fails runs once more, alone.
status=0
run_tests --cache-clear -n 2 --dist loadfile "${tests[@]}" || status=$?
[ "$status" = 1 ] || exit "$status"
run_tests --last-failed "${tests[@]}"
