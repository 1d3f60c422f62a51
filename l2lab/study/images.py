"""Two small image data sets with ten classes. Neither needs a download."""

import numpy as np

from l2lab.distributions import Table


def load_digits() -> Table:
    """Return scikit-learn's handwritten digits, from UCI (Alpaydin and Kaynak 1998).

    Returns
    -------
    Table
        1,797 rows of 8 × 8 pixel intensities from 0 to 16, with labels from 0 to 9.

    Examples
    --------
    >>> load_digits().X.shape
    (1797, 64)
    """
    from sklearn import datasets

    X, y = datasets.load_digits(return_X_y=True)
    return Table(X, y, "digits")


def load_mnist1d() -> Table:
    """Generate MNIST-1D (Greydanus and Kobak 2024) with the `mnist1d` package, of the `notebooks` extra.

    Returns
    -------
    Table
        5,000 signals of 40 points, with labels from 0 to 9. The first 4,000 rows are the published training set,
        and the last 1,000 its test set.

    Examples
    --------
    >>> load_mnist1d().X.shape
    (5000, 40)
    """
    from mnist1d.data import make_dataset

    dataset = make_dataset()  # seeds the global generators of `random` and NumPy
    X, y = (np.concatenate([dataset[name], dataset[f"{name}_test"]]) for name in ("x", "y"))
    return Table(X, y, "MNIST-1D")
