#!/bin/sh
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
browse chromium --headless --disable-gpu --no-first-run --disable-background-networking \
    --disable-component-update --enable-logging=stderr --remote-debugging-port=0 \
    --ipc-connection-timeout=600 \
    --disable-features=InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI \
    --user-data-dir="$(mktemp -d)"
