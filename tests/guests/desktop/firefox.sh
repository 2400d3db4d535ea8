#!/bin/sh
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
mkdir -p ~/firefox
cat > ~/firefox/user.js <<'END'
user_pref("devtools.console.stdout.content", true);
user_pref("browser.aboutwelcome.enabled", false);
user_pref("browser.startup.homepage_override.mstone", "ignore");
user_pref("browser.sessionstore.resume_from_crash", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("toolkit.startup.max_resumed_crashes", -1);
user_pref("dom.max_script_run_time", 0);
END
browse firefox-esr --headless --profile ~/firefox
