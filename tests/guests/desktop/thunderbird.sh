#!/bin/sh
# Opens a folder of mail in a window, and prints the subjects that Thunderbird finds in it.
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
folders=~/thunderbird/Mail/Local
rm -rf $folders
mkdir -p $folders
for number in 1 2 3 4 5; do
    printf 'From - Mon Jan  4 09:00:00 2027\nFrom: a@example.org\nMessage-ID: <%s@example.org>\n' $number
    printf 'Subject: =?UTF-8?Q?Caf=C3=A9_%s?=\n\nHello.\n\n' $number
done > $folders/Letters
cat > ~/thunderbird/user.js <<END
user_pref("mail.accountmanager.accounts", "account1");
user_pref("mail.accountmanager.localfoldersserver", "server1");
user_pref("mail.account.account1.server", "server1");
user_pref("mail.server.server1.type", "none");
user_pref("mail.server.server1.hostname", "Local Folders");
user_pref("mail.server.server1.userName", "nobody");
user_pref("mail.server.server1.directory-rel", "[ProfD]Mail/Local");
user_pref("mail.provider.suppress_dialog_on_startup", true);
user_pref("mail.shell.checkDefaultClient", false);
user_pref("mailnews.start_page.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("toolkit.startup.max_resumed_crashes", -1);
END
thunderbird --profile ~/thunderbird --marionette --remote-allow-system-access \
    < /dev/null > /tmp/job.log 2>&1 &
await grep -qs 'Listening on port' /tmp/job.log
python3 "$here/subjects.py"
await grep RESULT /tmp/job.log
