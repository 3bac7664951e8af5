"""The commands that join and relabel stores."""
