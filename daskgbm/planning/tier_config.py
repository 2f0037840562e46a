"""The settings of a tier that the planner chooses."""

from dataclasses import dataclass, replace

from daskgbm.planning.sampling import RedrawSchedule


@dataclass(frozen=True)
class Resampling:
    """How the sampled tier draws its samples."""

    #: The sample's fraction of the training rows.
    fraction: float
    schedule: RedrawSchedule
    #: The most sampled rows that each rank can hold, in case a draw gives it more than its share.
    max_sample_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class TierConfig:
    """The settings that decide a rank's memory. The driver chooses them for an attempt, and all ranks use the same."""

    tier: str
    batch_rows: int
    #: The ``max_cached_hist_node`` to train with, or ``None`` for XGBoost's default.
    cached_nodes: int | None = None
    #: For the ``host`` tier, the fraction of the matrix that is outside VRAM.
    cache_host_ratio: float | None = None
    #: For the ``host`` tier, the size of a page.
    page_bytes: int = 0
    #: For the ``disk`` tier, the most that a row takes in the cache.
    cache_row_bytes: float = 0
    #: Set only for the ``sampled`` tier.
    resampling: Resampling | None = None

    def with_pages_of(self, rows: int) -> "TierConfig":
        """Return these settings with a page for every ``rows`` rows. The ``host`` tier keeps half of each in VRAM."""
        ratio = 0.5 if self.tier == "host" else None
        return replace(self, batch_rows=rows, page_bytes=0, cache_host_ratio=ratio)
