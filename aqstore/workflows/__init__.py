"""Jobs that span packages: on stores, on probe runs, and a whole study from its config."""
