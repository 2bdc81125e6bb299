"""How each class of Dask's expressions is translated. A step raises `Refused` to stay with Dask."""

from dxjoin.dataframe.scope import Step
from dxjoin.dataframe.steps import asof, elementwise, groups, labels, merges, rows

STEPS: dict[str, Step] = {
    **asof.STEPS,
    **elementwise.STEPS,
    **groups.STEPS,
    **labels.STEPS,
    **merges.STEPS,
    **rows.STEPS,
}
