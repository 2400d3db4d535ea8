# The web server nginx, on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: nginx
    path: /usr/sbin/nginx
    children: block
    libraries: block
