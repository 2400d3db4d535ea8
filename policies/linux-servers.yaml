# Every shipped server for Linux.
# It has been run against Debian 12's packages, and enforces.
version: 1
include: [nginx, apache, sshd, redis, php-fpm]
