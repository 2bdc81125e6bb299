"""Why a join lost or multiplied rows: `Query.diagnose`.

`written_joins` finds the joins in a plan. `examination` asks ordinary queries about each, with
`near_misses` for the keys that almost match, and `report` holds and prints the answers.
"""

from dxjoin.query.diagnosis.examination import diagnose
from dxjoin.query.diagnosis.report import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
