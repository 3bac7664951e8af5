"""The commands that put new text through a store's model."""
