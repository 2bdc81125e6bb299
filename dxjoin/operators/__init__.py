"""What runs inside Dask tasks: where a task's rows come from, the steps fused into it, and where
its rows go. Nothing here submits a task.
"""
