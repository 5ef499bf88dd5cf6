# shellcheck shell=bash
# ONNX Runtime for Node, for the export tests:
#
#     source .ci/node.sh; install_node_runtime
#
# It sets EVOHASH_TEST_NODE_MODULES, unless that is set already. The package stays in EVOHASH_NODE_HOME.

install_node_runtime() {
    [ -z "${EVOHASH_TEST_NODE_MODULES:-}" ] || return 0
    if ! command -v npm >/dev/null; then
        echo "npm is not installed: the tests of ONNX in Node will skip." >&2
        return 0
    fi
    local home=${EVOHASH_NODE_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/evohash-node}
    # The package holds the runtime for processors. Its install script would only fetch the one for GPUs.
    npm install --prefix "$home" --ignore-scripts --no-audit --no-fund --loglevel error onnxruntime-node@1 >/dev/null || return
    export EVOHASH_TEST_NODE_MODULES=$home/node_modules
}
