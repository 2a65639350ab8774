#!/bin/sh
# Makes .venv with the pinned packages and gpushare itself, editable. Says what is missing if it cannot.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

fail() {
    echo "setup: $*" >&2
    exit 1
}

has_venv() {
    "$python" -c 'import ensurepip, venv' 2>/dev/null
}

[ "$(uname -s)" = Linux ] || fail "this needs Linux, not $(uname -s); use a Debian virtual machine"
if ! has_venv; then
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        fail "$python with its venv module is missing; on Debian or Ubuntu, install python3-venv"
    fi
    echo "--> Installing python3-venv with apt-get"
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes python3-venv
fi
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "this needs Python 3.11 or later, and $python is $("$python" -V); set PYTHON to a newer one"

echo "--> Installing the pinned packages into .venv"
"$python" -m venv .venv
.venv/bin/pip install --no-compile --requirement requirements/dev.txt >.venv/install.log 2>&1 &
installer=$!
trap 'kill $installer 2>/dev/null' INT TERM
while kill -0 $installer 2>/dev/null; do
    printf .
    sleep 2
done
echo
wait $installer || fail "pip failed:
$(tail -n 20 .venv/install.log)"
echo "--> Installing gpushare, and compiling its C libraries"
.venv/bin/pip install --quiet --no-deps --no-build-isolation --editable .
