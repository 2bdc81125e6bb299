"""What users call: `scan`, `sql`, `chain` and `concat` make a `Query`, whose methods make others.

Each call binds at once, so a wrong name or type is reported by the call that has it. `bind_join`,
`bind_map`, `stacking` and `columns` do that binding, from relations to relations.
"""

from dxjoin.query.diagnosis import Diagnosis
from dxjoin.query.multi_table import chain, concat, sql
from dxjoin.query.query import Grouped, Query, scan

__all__ = ["Diagnosis", "Grouped", "Query", "chain", "concat", "scan", "sql"]
