"""Statistics on probe results. docs/analysis.md defines each quantity."""
