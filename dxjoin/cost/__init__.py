"""What the planner knows: samples, the estimates made from them, and what work costs."""
