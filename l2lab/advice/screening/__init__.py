"""Choose the feature columns (`roles`), and the rows that must share a fold (`splitters`).

`grouping` chooses among the `candidates` by the tests in `leakage`.
"""

from l2lab.advice.screening.pipeline import Screening, screen

__all__ = ["Screening", "screen"]
