#!/bin/sh
# Converts a document, and a spreadsheet whose formulas it must first work out.
set -e
cd "$(mktemp -d)"
echo '<html><body><h1>Minutes</h1><ol><li>First</li><li>Second</li></ol></body></html>' > a.html
for row in $(seq 50); do echo "$row,=A$row*A$row,=SUM(B\$1:B$row)"; done > b.csv
mkdir out
soffice --headless --writer --convert-to txt:Text --outdir out a.html >&2
soffice --headless --convert-to csv --outdir out b.csv >&2
cat out/a.txt
tail -n 1 out/b.csv
