"""Cluster similar rows, which may be one subject's visits in a table that has no id."""

import numpy as np
from scipy.sparse import coo_array, eye_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import ward_tree
from sklearn.metrics import silhouette_score
from sklearn.neighbors import kneighbors_graph

from l2lab.advice.estimators.groups import Groups
from l2lab.advice.screening.leakage import MIN_GROUP_COUNT, Matrix, is_usable, sample_runs

CLUSTER_SIZES = np.geomspace(2, 40, 20)  # mean row counts
MIN_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's threshold for a reasonable structure
MAX_LINKAGE_ROWS = 2000  # a full linkage takes quadratic memory, so in a larger table only neighbours merge
MAX_CLUSTERED_ROWS = 50_000  # the search for neighbours takes quadratic time


def cluster_rows(points: Matrix, output_count: int) -> list[Groups]:
    """Return Ward's clusters at each of CLUSTER_SIZES, the finest first."""
    row_count, column_count = points.shape
    if column_count < 3 or row_count > MAX_CLUSTERED_ROWS:  # in two columns, every row is close to others
        return []
    graph = None
    if row_count > MAX_LINKAGE_ROWS:  # the edge to the next row keeps the graph connected
        graph = kneighbors_graph(points, 5) + eye_array(row_count, k=1)
    children, clusterings = ward_tree(points, connectivity=graph)[0], []
    # Each class needs several clusters, or a held-out cluster would be a class that the model has never seen.
    counts = np.clip(row_count / CLUSTER_SIZES, max(MIN_GROUP_COUNT, 3 * output_count), row_count)
    for count in dict.fromkeys(counts.round().astype(int)):
        nodes = children[: row_count - count].ravel()
        edges = np.ones(len(nodes)), (nodes, row_count + np.arange(len(nodes)) // 2)
        labels = connected_components(coo_array(edges, (2 * row_count,) * 2), directed=False)[1]
        clusterings.append(labels[:row_count].astype(np.intp))
    return list(filter(is_usable, clusterings))


def are_near_duplicates(points: Matrix, clusters: Groups) -> bool:
    """Whether the clusters are tight and far apart, as those of independent measurements are not."""
    rows = sample_runs(np.argsort(clusters, kind="stable"))
    return bool(silhouette_score(points[rows], clusters[rows]) > MIN_SILHOUETTE)
