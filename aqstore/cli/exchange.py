"""The commands that exchange activations with other tools."""
