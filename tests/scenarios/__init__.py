"""Real programs in a real guest on real Xen: what they do, and what Vesper makes of it."""
