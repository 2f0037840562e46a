"""What the planner is told about one column of XGBoost's matrix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeatureShape:
    """What decides the size of one column, as XGBoost gets it."""

    bins: int
    #: The fraction of the rows that have a value.
    present: float
    #: Whether the column is a 0/1 flag of which only the true values are stored.
    sparse: bool = False
    #: Whether its field in the GPU matrix is only as wide as its own bins need, and not as wide as the widest field.
    #: That depends on XGBoost's version: see `ellpack.has_own_field_widths`.
    own_field_width: bool = True
