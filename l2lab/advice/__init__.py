"""Fit a model to a user's table, and estimate its generalization error without data leakage.

Imports run one way, down this list:

    cli, pipeline, evaluation   the command, `advise`, and nested cross-validation
    notebook                    paths and errors for notebook 15
    boosting                    the tree baseline
    report                      the result of `advise`, as text and as HTML
    screening                   column roles and leakage detection
    estimators                  the scikit-learn estimators
    model                       the preprocessor, the fitted model and its file format
    io                          text files and workbooks, header detection and cell parsing
"""
