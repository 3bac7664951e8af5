"""The commands that analyse and compare probe runs."""
