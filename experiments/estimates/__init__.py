"""How good the planner is: its row estimates, its join orders, and its own running time."""
