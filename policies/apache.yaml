# The Apache web server, on Linux. Each CGI program needs an exception for `children`.
# It has been run against Debian 12's package, and enforces.
version: 1
apps:
  - name: apache
    path: /usr/sbin/apache2
    children: block
    libraries: block
exceptions:
  - app: apache
    protection: children
    target: {path: /usr/bin/rotatelogs}
    reason: It pipes its logs to this
