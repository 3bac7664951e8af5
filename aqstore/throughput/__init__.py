"""What this machine does, beside the plain ways to do the same. benchmarks/ builds on it."""
