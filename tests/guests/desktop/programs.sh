#!/bin/sh
# Everyday programs that generate code, switch stacks, or look into other processes.
set -e
cd "$(mktemp -d)"
echo hello > f
git init -q -b main
git add f
git -c user.name=a -c user.email=a@example.org commit -qm one
git --no-pager grep hello
git --no-pager log --format=%s --grep one
grep -P 'h\w+' f
php -n -r 'echo preg_replace("/a+/", "u", "caat"), "\n";'
php -n -r '(new Fiber(function () { echo preg_replace("/a/", "i", "faber"), "\n"; }))->start();'
python3 -c 'import ctypes; print(ctypes.CDLL(None).abs(-3))'
python3 -c 'import ctypes as c; print(c.CFUNCTYPE(c.c_int)(lambda: 4)())'
python3 -c '
import _cffi_backend as b
print(b.callback(b.new_function_type((), b.new_primitive_type("int")), lambda: 5)())'
python3 -c '
import greenlet
greenlet.greenlet(lambda: print(__import__("_decimal").Decimal(6))).switch()'
echo '[3, 4]' | gojq add
sqlite3 a.db 'create table t(a); insert into t values(8); select * from t'
strace -o /dev/null sqlite3 :memory: 'select 9'
luajit -e 'local sum = 0 for i = 1, 1e5 do sum = sum + i end print(sum)'
