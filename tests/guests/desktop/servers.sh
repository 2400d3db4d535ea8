#!/bin/sh
# Starts each server, has it answer, and stops it. This one runs as root.
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
set -e
rm -rf /srv/job
mkdir -p /srv/job /run/sshd
cd /srv/job
echo page > a.html
echo '<?php echo preg_replace("/a+/", "u", "caat"), PHP_EOL;' > a.php
get() { busybox wget -q -O - "http://127.0.0.1:$1" 2> /dev/null; }
start() { "$@" < /dev/null > /tmp/job.log 2>&1 & }
stop() { kill "$1"; wait "$1" || true; }

printf '[global]\nerror_log=/dev/stderr\n[a]\nuser=www-data\nlisten=127.0.0.1:9000\npm=static\npm.max_children=1\n' > fpm.conf
start /usr/sbin/php-fpm[0-9]* --nodaemonize --fpm-config fpm.conf
php=$!
cat > nginx.conf <<'END'
daemon off; pcre_jit on; pid /srv/job/nginx.pid; error_log stderr; events {}
http { server {
    listen 127.0.0.1:80;
    location ~ ^/a[0-9]+ { return 200 'matched\n'; }
    location ~ \.php$ { root /srv/job; include /etc/nginx/fastcgi.conf; fastcgi_pass 127.0.0.1:9000; }
} }
END
start /usr/sbin/nginx -c "$PWD/nginx.conf"
await get 80/a1
await get 80/a.php
sed -i s/matched/reloaded/ nginx.conf
kill -HUP $!
has_reloaded() { get 80/a2 | grep reloaded; }
await has_reloaded
stop $!
stop $php

cat > apache.conf <<'END'
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so
ServerName guest
Listen 127.0.0.1:81
User www-data
Group www-data
PidFile /srv/job/apache.pid
ErrorLog /srv/job/apache.log
AliasMatch ^/b[0-9]+ /srv/job/a.html
END
start /usr/sbin/apache2 -DFOREGROUND -d "$PWD" -f apache.conf
await get 81/b1
stop $!

ssh-keygen -q -t ed25519 -N '' -f key
start /usr/sbin/sshd -D -e -f /dev/null -h "$PWD/key" -o "AuthorizedKeysFile=$PWD/key.pub" \
    -o StrictModes=no -o ListenAddress=127.0.0.1 -o UsePAM=yes
await ssh -q -i key -o KexAlgorithms=curve25519-sha256 -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null user@127.0.0.1 echo logged in
stop $!

start redis-server --bind 127.0.0.1 --dir "$PWD"
await redis-cli set a 6 2> /dev/null
redis-cli eval 'return redis.call("get", "a") + 1' 0
redis-cli bgsave
await ls dump.rdb 2> /dev/null
stop $!
