import collections
import hashlib
import json
from pathlib import Path

counts = collections.Counter(Path("sample.txt").read_text().split())
print(hashlib.sha256(json.dumps(counts.most_common()).encode()).hexdigest())
