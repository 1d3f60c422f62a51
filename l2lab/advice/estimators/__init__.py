"""The scikit-learn estimators. `base` has what they share, and `posterior`, `l2` and `linear` each fit one kind."""
