# PHP's FastCGI server, on Linux. PHP's mail() and exec() start a shell, which this refuses.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: php-fpm
    path: /usr/sbin/php-fpm*
    children: block
    libraries: block
