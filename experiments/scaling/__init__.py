"""dxjoin beyond memory, at many rows and partitions, under skew, and while workers die."""
