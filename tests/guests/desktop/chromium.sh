#!/bin/sh
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
browse chromium --headless --disable-gpu --no-first-run --disable-background-networking \
    --disable-component-update --enable-logging=stderr --remote-debugging-port=0 \
    --user-data-dir="$(mktemp -d)"
