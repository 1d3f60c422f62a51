import numpy as np
import pytest

from l2lab.study.real_tables import list_real_tables, read_real_table, real_problem
from scripts.notebooks import ROOT


@pytest.fixture(autouse=True)
def change_to_project_directory(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_every_table_meets_selection_criteria():
    catalog = list_real_tables()
    assert catalog.index.is_unique and not catalog.duplicated(["package", "item"]).any()
    for name, entry in catalog.iterrows():
        X, y = read_real_table(name)
        assert len(X) == len(y) == entry.rows >= 200, name
        assert 4 <= X.shape[1] <= 150 and np.bincount(y, minlength=2).min() >= 40, name
        assert not {"rownames", entry.target, *entry.dropped.split()} & set(X), name


@pytest.mark.parametrize(
    ("name", "positive_count"),
    [("caravan insurance", 348), ("frogs", 79), ("votes", 18755), ("penguins", 165)],
)
def test_reads_text_numeric_and_incomplete_labels(name, positive_count):
    assert read_real_table(name)[1].sum() == positive_count


def test_real_problem_is_encoded_and_clipped():
    problem = real_problem("credit")  # nine numeric columns, and four of 6, 5, 2 and 4 categories
    assert problem.X.shape[1] == 9 + 5 + 4 + 1 + 3
    assert abs(problem.X).max() <= 6 and str(problem) == "credit"


def test_unknown_name_error_lists_valid_names():
    with pytest.raises(ValueError, match="wells"):
        read_real_table("well")


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tables_have_listed_rows_and_target_type(task):
    for name, entry in list_real_tables(task).iterrows():
        X, y = read_real_table(name)
        assert len(X) == len(y) == entry.rows >= 100 and entry.target not in X, name
        assert (2 < len(set(y)) < 10) == (task == "multiclass"), name
