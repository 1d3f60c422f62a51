"""Choose the feature columns (`roles`), and the rows that must share a fold (`splitters`).

`grouping` tests the columns, the `orders` and the `clusters` for `leakage`.
"""

from l2lab.advice.screening.pipeline import Screening, screen

__all__ = ["Screening", "screen"]
