"""Remove heads, neurons or a direction, and judge the damage on held-out groups."""
