"""The report's section on weight decay. benchmarks/snippets.py runs its PyTorch and Keras programs."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from l2lab import advise, estimate_lambda


@pytest.fixture(scope="module", params=["sex", "species", "mass"])
def advice(request, tmp_path_factory):
    """A binary, a multiclass and a numeric target, with missing numbers and categories among the features."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("birds")
    size = rng.standard_normal(150)
    table = pd.DataFrame(
        {
            "length": np.where(rng.random(150) < 0.1, np.nan, 40 + 3 * size).round(1),
            "island": rng.choice(["north", "south", None], 150),
            "sex": np.where(size + 0.5 * rng.standard_normal(150) > 0, "m", "f"),
            "species": np.array(["c", "a", "b"])[
                np.digitize(size + 0.5 * rng.standard_normal(150), [-0.5, 0.5])
            ],
            "mass": (4000 + 400 * size + 300 * rng.standard_normal(150)).round(),
        }
    )
    table.to_csv(directory / "birds.csv", index=False)
    out = directory / """it's "quoted" <b>"""
    return advise(directory / "birds.csv", request.param, model="linear", hidden=4, out=out)


@pytest.fixture(scope="module")
def page(advice):
    return BeautifulSoup((advice.folder / "report.html").read_text("utf-8"), "html.parser")


def test_snippets_run_as_pasted(advice, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = {block.find_previous("h3").text: block.text for block in page.select("pre.snippet")}
    assert list(snippets) == ["PyTorch with AdamW", "Keras with AdamW", "PyTorch", "Keras", "scikit-learn"]
    for title, code in snippets.items():
        compile(code, title, "exec")
    exec(snippets["scikit-learn"], namespace := {})
    model, X, y = (namespace[name] for name in ("model", "X", "y"))
    assert model.alpha == pytest.approx(150 * np.prod(advice.l2_network.lambdas_) ** 0.5, rel=0.01)
    assert len(X) == 150 and model.score(X, y) > 0.45


def test_saved_arrays_are_named_and_give_the_decay(advice):
    with np.load(advice.folder / "training-data.npz") as data:
        X, y, names = data["X"], data["y"], data["input_names"].tolist()
    assert len(names) == X.shape[1] and {"length", "island = missing"} < set(names)
    np.testing.assert_array_equal(X[:, names.index("length is missing")] > 0, advice.X["length"].isna())
    np.testing.assert_array_equal(X[:, names.index("island = south")] > 0, advice.X["island"] == "south")
    np.testing.assert_array_equal(np.argsort(y, kind="stable"), np.argsort(advice.y, kind="stable"))
    regularization = advice.regularization
    assert estimate_lambda(X, y, 4, **vars(regularization.adamw))[0] == regularization.weight_decay


def test_summary_and_first_screen_give_both_strengths(advice, page):
    decay, strength = advice.regularization.weight_decay, advice.regularization.shared_lambda
    assert f"weight_decay={decay:g} with AdamW" in repr(advice) and f"L2 strength {strength:g}" in repr(
        advice
    )
    link = page.select_one('a[href="#weight-decay"]')
    assert page.select_one("h2#weight-decay") and not link.find_previous("h2")
