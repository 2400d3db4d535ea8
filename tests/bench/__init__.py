"""The benchmarks and the demo. Their ticks are emulated instructions, not cycles."""
