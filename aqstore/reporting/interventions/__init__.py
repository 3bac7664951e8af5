"""What `patch`, `ablate` and `steer` saved, as sections of a report."""
