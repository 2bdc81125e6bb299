"""Rows between tasks: buckets, spilling, transport and recovery. Only it knows `distributed`."""
