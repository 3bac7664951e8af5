"""What tells a real signal from an artefact. docs/controls.md gives the methods."""
