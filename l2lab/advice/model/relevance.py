"""Each column's relevance: its total effect on the predictions (Jansen 1999), as a fraction of all columns'."""

import numpy as np

from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.simd.lanes import LANES, Doubles, Floats

BLOCK_COUNT = 4  # of sixteen members, spread over the ensemble
MIN_ROWS, MAX_ROWS, MAX_OUTPUTS = 48, 400, 8000  # the last is rows × columns × outputs


def compute_relevance(
    ensemble: Ensemble, inputs: Floats, source_columns: list[int], column_count: int
) -> Doubles:
    """Return the mean squared change of a prediction when a column is permuted, with shape (members, columns)."""
    blocks = np.unique(np.linspace(0, len(ensemble.parameters) - 1, BLOCK_COUNT).astype(int))
    members = Ensemble(
        ensemble.architecture, ensemble.parameters[blocks], min(ensemble.size, LANES * len(blocks))
    )
    output_count = ensemble.architecture.likelihood.output_count
    row_count = int(np.clip(MAX_OUTPUTS // (column_count * output_count), MIN_ROWS, MAX_ROWS))
    order = np.random.default_rng(0).permutation(len(inputs))
    rows, donors = inputs[order[:row_count]], inputs[np.roll(order, len(order) // 2)[:row_count]]
    predictions, effects = members.predict_members(rows), np.zeros((members.size, column_count))
    sources = np.array(source_columns)
    chunk_size = max(1, MAX_OUTPUTS // (len(rows) * output_count * (1 + inputs.shape[1] // 100)))
    for columns in np.split(np.arange(column_count), range(chunk_size, column_count, chunk_size)):
        permuted = np.where((sources == columns[:, None])[:, None], donors, rows)
        changes = (
            members.predict_members(np.concatenate(permuted)).reshape(-1, *predictions.shape) - predictions
        )
        effects[:, columns] = (
            np.square(changes).reshape(len(columns), len(rows), members.size, -1).sum(axis=(1, 3)).T
        )
    totals = effects.sum(axis=1, keepdims=True)
    return effects / np.where(totals, totals, 1)
