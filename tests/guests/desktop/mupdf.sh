#!/bin/sh
# Draws a PDF in a window, and prints how many of the screen's pixels have the colour of its square.
# shellcheck source=tests/guests/desktop/common.sh
. "$(dirname "$0")/common.sh"
cat > /tmp/a.pdf <<'END'
%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 300 300] /Contents 4 0 R
  /Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 66>> stream
1 0 1 rg 50 50 200 200 re f 0 g BT /F 40 Tf 70 140 Td (Vesper) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
END
is_drawn() {
    xwd -root -silent | python3 -c '
import sys
count = sys.stdin.buffer.read().count(b"\xff\x00\xff")
print(count) if count else sys.exit(1)'
}
mupdf -r 72 /tmp/a.pdf < /dev/null > /tmp/job.log 2>&1 &
await is_drawn > /dev/null
sleep 1
is_drawn
