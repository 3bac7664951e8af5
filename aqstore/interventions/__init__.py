"""Run a store's model again: on its own rows, on new text, and with its activations changed."""
