"""Physical node -> stages of tasks, with a file for each kind of node."""
