# shellcheck shell=sh
# What the jobs share. Each job does some real work as the desktop's user, and prints its result.
here=$(dirname "$0")

# Waits until a command succeeds. If the application ends first, this shows its log and fails.
await() {
    until "$@"; do
        kill -0 $! || { cat /tmp/job.log >&2; exit 1; }
        sleep 1
    done
}

# Opens the page, and leaves the browser running.
browse() {
    "$@" "file://$here/page.html" < /dev/null > /tmp/job.log 2>&1 &
    await grep -so 'RESULT [0-9 ]*' /tmp/job.log
}
