# The Redis server, on Linux.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: redis
    path: /usr/bin/redis-check-rdb # redis-server is a link to this.
    children: block
    libraries: block
