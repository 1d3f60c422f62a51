import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l2lab import L2Classifier, PosteriorClassifier, load_model, read_table, save_model
from l2lab.advice.model import UnfamiliarRowsWarning


def fit_and_reload(X, y, path, **options):
    model = L2Classifier((3,), 0.01, epochs=10, random_state=0).fit(X, y)
    save_model(model, path, **options)
    return model, load_model(path)


def test_loaded_model_matches_classifier(patients, tmp_path):
    X = patients.iloc[:, :3].assign(
        town=[f"t{i % 70}" for i in range(120)], constant=0.1, empty=np.nan, smoker=patients.age > 40
    )
    X.loc[::9, "ward"] = None
    model, loaded = fit_and_reload(X, patients.outcome, tmp_path / "m.json", positive="ill")
    new = X.assign(age=X.age * 5, constant=7, empty=1.0)
    with pytest.warns(UserWarning, match="far from the training rows in 'age'"):
        actual = loaded.predict(new.iloc[:, ::-1].assign(other=1))
        probabilities, labels = model.predict_proba(new)[:, 0], model.predict(new)
    np.testing.assert_allclose(actual["probability of ill"], probabilities, atol=1e-6)
    assert actual.prediction.tolist() == labels.tolist()


@pytest.fixture(
    scope="module", params=[L2Classifier((3,), 0.01, epochs=10), PosteriorClassifier((3,), draws=8)]
)
def fitted_and_loaded(request, tmp_path_factory):
    """A fitted classifier and its saved model."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("pair") / "m.json"
    X = pd.DataFrame({"ward": rng.choice(["north", "south"], 80), "stage": rng.choice([*"123X"], 80)})
    X = X.assign(
        dose=np.where(rng.random(80) < 0.1, np.nan, rng.normal(5, 2, 80)), smoker=rng.random(80) < 0.5
    )
    with warnings.catch_warnings(action="ignore"):
        model = request.param.set_params(random_state=0).fit(X, (X.ward == "north") ^ (X.stage == "2"))
    save_model(model, path)
    return model, load_model(path)


CELLS = {
    "ward": st.sampled_from(["north", "North", " SOUTH ", "east", "NA", None]),
    "stage": st.sampled_from(["1", 1, 2.0, "3.0", "x", 4, np.nan]),
    "dose": st.floats(-100, 100) | st.sampled_from([np.nan, "?", "4.5", "-"]),
    "smoker": st.sampled_from([True, False, 0, "TRUE", None]),
}


@given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=4))
def test_fitted_and_loaded_model_give_same_predictions_and_warnings(fitted_and_loaded, rows):
    (model, loaded), table = fitted_and_loaded, pd.DataFrame(rows, columns=list(CELLS))
    with warnings.catch_warnings(record=True, action="always") as first:
        expected = model.predict_proba(table)[:, 1]
    with warnings.catch_warnings(record=True, action="always") as second:
        assert loaded.predict(table).iloc[:, 0].tolist() == expected.tolist()
    assert [str(record.message) for record in first] == [str(record.message) for record in second]


@pytest.mark.filterwarnings("error")
def test_category_matching_ignores_dtype(fitted_and_loaded):
    typed = pd.DataFrame({"ward": "north", "stage": ["1", "2"], "dose": 5.0, "smoker": True})
    expected = fitted_and_loaded[0].predict_proba(typed)
    for stage in [1, 2], [1.0, 2.0]:
        np.testing.assert_array_equal(
            fitted_and_loaded[0].predict_proba(typed.assign(ward="North", stage=stage)), expected
        )
    assert expected[0, 0] != expected[1, 0]


def test_set_params_after_fit_does_not_change_saved_model(patients, tmp_path):
    model, _ = fit_and_reload(patients.iloc[:, :3], patients.outcome, tmp_path / "before.json")
    save_model(model.set_params(activation="relu", hidden=(9,)), tmp_path / "after.json")
    assert (tmp_path / "after.json").read_bytes() == (tmp_path / "before.json").read_bytes()


@pytest.mark.parametrize(
    ("line", "is_valid"),
    [
        ("7,,50,4.5", True),
        ("7,ill,50,4.5,", True),
        ("7,50,4.5", True),
        ("ill,50,4.5", False),
        ("7,50,4.5,", False),
        ("50,4.5", False),
    ],
)
def test_headerless_rows_may_omit_target_but_not_shift(patients, tmp_path, line, is_valid):
    patients[["outcome", "age", "dose"]].to_csv(tmp_path / "old.csv", header=False)
    model, loaded = fit_and_reload(*read_table(tmp_path / "old.csv", 2, drop=1), tmp_path / "m.json")
    (tmp_path / "new.csv").write_text(line)
    if is_valid:
        expected = model.predict_proba(pd.DataFrame({"column 3": [50], "column 4": 4.5}))[0, 1]
        assert loaded.predict(tmp_path / "new.csv").iloc[0, [0, 2]].tolist() == [expected, "7"]
    else:
        with pytest.raises(ValueError, match="could be shifted"):
            loaded.predict(tmp_path / "new.csv")


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("rows", [1, 120])
def test_new_file_is_parsed_with_training_schema(patients, tmp_path, header, rows):
    """The first row alone has a missing code, and a category that looks like a number."""
    table = patients.fillna(-999).replace({"ward": {patients.ward[0]: "2"}})
    table.to_csv(tmp_path / "old.csv", index=False, header=header)
    X, y = read_table(tmp_path / "old.csv", 4, missing=[-999])
    model, loaded = fit_and_reload(X, y, tmp_path / "m.json")
    new = table.head(rows).assign(outcome="", ward=table.ward.str.upper())
    new.to_csv(tmp_path / "new.csv", index=False, header=header, sep=";", decimal=",")
    actual = loaded.predict(tmp_path / "new.csv")
    np.testing.assert_allclose(actual.iloc[:, 0], model.predict_proba(X[:rows])[:, 1], atol=1e-6)
    assert actual.index[0] == 1 + header
    frame = new if header else new.set_axis(range(4), axis=1)
    np.testing.assert_allclose(loaded.predict(frame).iloc[:, 0], actual.iloc[:, 0])


def test_reports_absent_column_and_unseen_category(patients, tmp_path):
    _, loaded = fit_and_reload(patients.iloc[:, :3], patients.outcome, tmp_path / "m.json")
    with pytest.raises(ValueError, match="no column 'dose'"):
        loaded.predict(patients.drop(columns="dose"))
    with pytest.warns(UserWarning, match="'east'"):
        loaded.predict(patients.assign(ward="east"))


def test_warns_of_empty_row(patients, tmp_path):
    _, loaded = fit_and_reload(patients.iloc[:, :3], patients.outcome, tmp_path / "m.json")
    (new := tmp_path / "new.csv").write_text("age,dose,id,ward\n30,1,007,north\n,,Source: ward books,\n")
    with pytest.warns(UserWarning, match="lines 3 have none"):
        assert loaded.predict(new)["id"].tolist() == ["007", "Source: ward books"]


@pytest.fixture
def predict_row(patients, tmp_path):
    """Return a function from a typed line to its probability, by a model of a file with units."""
    typed = {"fat": patients.age.map("{:.0f}%".format), "weight": patients.age.map("{:.0f} kg".format)}
    table = pd.DataFrame(typed | {"income": 50 * patients.age.astype(int), "outcome": patients.outcome})
    table.to_csv(tmp_path / "old.csv", index=False)
    _, loaded = fit_and_reload(*read_table(tmp_path / "old.csv", "outcome"), tmp_path / "m.json")

    def predict_row(line):
        (tmp_path / "new.csv").write_text(f"fat,weight,income\n{line}\n")
        return loaded.predict(tmp_path / "new.csv").iloc[0, 0]

    return predict_row


def test_accepts_training_units(predict_row):
    assert predict_row("30%,50kg,2500") == predict_row("0.3,50,2500") != predict_row("0.3,60,2500")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("30,50,2500", "add the % sign"),
        ("30%,110 lb,2500", "'110 lb'.* numbers in 'kg'"),
        ("30%,50,2500%", "leave out the % sign"),
        ("30%,50,2.500", "could mean 2.5 or 2500"),
    ],
)
def test_rejects_other_units(predict_row, line, message):
    with pytest.raises(ValueError, match=message):
        predict_row(line)


@pytest.mark.parametrize(("style", "scale", "other"), [("{:.3f}", 5.001, 1), ("{:,.0f}", 500, 0.5)])
def test_uses_training_decimal_mark(patients, tmp_path, style, scale, other):
    table = pd.DataFrame({"x": (patients.age * scale).map(style.format), "z": other, "y": patients.outcome})
    table.to_csv(tmp_path / "old.csv", index=False)
    table.assign(z=1).head(1).to_csv(tmp_path / "new.csv", index=False)
    X, y = read_table(tmp_path / "old.csv", "y")
    model, loaded = fit_and_reload(X, y, tmp_path / "m.json")
    assert loaded.predict(tmp_path / "new.csv").iloc[0, 0] == pytest.approx(
        model.predict_proba(X)[0, 1], abs=1e-6
    )


def test_round_trips_booleans_through_csv(patients, tmp_path):
    X = patients[["age"]].assign(smoker=patients.age > 40)
    model, loaded = fit_and_reload(X, patients.outcome, tmp_path / "m.json")
    X.to_csv(tmp_path / "new.csv", index=False)
    actual = loaded.predict(tmp_path / "new.csv")
    np.testing.assert_allclose(actual.iloc[:, 0], model.predict_proba(X)[:, 1], atol=1e-6)


def test_save_model_rejects_invalid_arguments(patients, tmp_path):
    with pytest.raises(ValueError, match="needs a fitted l2lab"):
        save_model(L2Classifier(), tmp_path / "m.json")
    with pytest.raises(ValueError, match="'ill', 'well', not 'sick'"):
        fit_and_reload(patients[["age"]], patients.outcome, tmp_path / "m.json", positive="sick")


def test_loads_format_version_1():
    """The file is small enough to compute by hand. It must never be regenerated."""
    rows = pd.DataFrame({"dose": [3.0, np.nan], "ward": ["north", "south"]})
    actual = load_model(Path(__file__).with_name("model-version-1.json")).predict(rows)
    logits = 2 * np.tanh([1 * 1 - 0.5 * 2 + 3 + 0.5, 0 * 1 + 2 * 2 - 5 + 0.5]) - 1
    np.testing.assert_allclose(actual["probability of ill"], 1 / (1 + np.exp(logits)), atol=1e-6)


def test_loads_format_version_2():
    """This file, too, is computed by hand, and must never be regenerated."""
    rows = pd.DataFrame({"dose": [3.0, np.nan, -999], "ward": ["north", "south", None]})
    with pytest.warns(UnfamiliarRowsWarning) as records:
        actual = load_model(Path(__file__).with_name("model-version-2.json")).predict(rows)
    assert "rows 2 have none" in str(records[-1].message)
    sums = np.array([0.5 + 2 * 0.75, 0.25 - 2 * 0.25, 0.25 - 2 * 0.25])
    members = 1 / (1 + np.exp([2 * np.maximum(sums, 0) - 1, 3 * np.maximum(sums, 0)]))
    np.testing.assert_allclose(actual["probability of ill"], members.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(
        actual[["90% from", "90% to"]].T, np.quantile(members, [0.05, 0.95], 0), atol=1e-6
    )


def iterate_json_paths(content, path=()):
    """Yield the key path of every value in a model file."""
    if isinstance(content, dict | list):
        for step in content if isinstance(content, dict) else range(len(content)):
            yield (*path, step)
            yield from iterate_json_paths(content[step], (*path, step))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [1, 2])
def test_null_in_model_file_is_harmless_or_rejected(tmp_path, version):
    original, rows = (
        Path(__file__).with_name(f"model-version-{version}.json"),
        {"dose": [3.0, np.nan], "ward": "north"},
    )
    expected, rejected_count = load_model(original).predict(rows).iloc[:, :2], 0
    for *parent_keys, last in iterate_json_paths(json.loads(original.read_text())):
        part = content = json.loads(original.read_text())
        for step in parent_keys:
            part = part[step]
        part[last] = None
        (tmp_path / "m.json").write_text(json.dumps(content))
        try:
            loaded = load_model(tmp_path / "m.json")
        except ValueError as error:
            rejected_count += "is damaged" in str(error)
        else:
            assert loaded.predict(rows).iloc[:, :2].equals(expected), (parent_keys, last)
    assert rejected_count > 50


@pytest.mark.parametrize(
    ("content", "message"), [({"format": "l2lab-model", "version": 99}, "upgrade"), ([1], "not an l2lab")]
)
def test_rejects_foreign_or_newer_file(tmp_path, content, message):
    (path := tmp_path / "m.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        load_model(path)


@pytest.mark.parametrize(("name", "empty"), [("age", np.nan), ("ward", None), ("ward", "NA")])
def test_rejects_wholly_missing_column_that_was_complete_in_training(patients, tmp_path, name, empty):
    X = patients.iloc[:, :3]
    model, loaded = fit_and_reload(X, patients.outcome, tmp_path / "m.json")
    (new := X.assign(**{name: empty})).to_csv(tmp_path / "new.csv", index=False)
    for predict, rows in (model.predict, new), (loaded.predict, new), (loaded.predict, tmp_path / "new.csv"):
        with pytest.raises(ValueError, match=f"all 120 rows are missing '{name}'"):
            predict(rows)


@pytest.mark.parametrize("row_count", [1, 4])
def test_few_rows_with_missing_value_get_prediction_and_warning(patients, tmp_path, row_count):
    _, loaded = fit_and_reload(patients.iloc[:, :3], patients.outcome, tmp_path / "m.json")
    with pytest.warns(UnfamiliarRowsWarning, match="missing 'age', which no training row was"):
        assert len(loaded.predict(patients.head(row_count).assign(age=np.nan))) == row_count


def test_accepts_wholly_missing_column_that_was_incomplete_or_unused_in_training(patients, tmp_path):
    X = patients.iloc[:, :3].assign(ward=patients.ward.mask(patients.index < 9), constant=1.0)
    _, loaded = fit_and_reload(X, patients.outcome, tmp_path / "m.json")
    with pytest.warns(UnfamiliarRowsWarning, match="only some training rows") as records:
        assert len(loaded.predict(X.assign(dose=np.nan, ward=None, constant=np.nan))) == 120
    assert len(records) == 2


@pytest.mark.filterwarnings("ignore::l2lab.advice.model.UnfamiliarRowsWarning")
def test_older_files_show_whether_training_had_missing_values():
    rows = pd.DataFrame({"dose": [np.nan] * 5, "ward": "north"})
    with_indicator, without = (
        load_model(Path(__file__).with_name(f"model-version-{n}.json")) for n in (1, 2)
    )
    assert len(with_indicator.predict(rows)) == 5
    with pytest.raises(ValueError, match="missing 'ward'"):
        with_indicator.predict(rows.assign(dose=1.0, ward=None))
    with pytest.raises(ValueError, match="missing 'dose'"):
        without.predict(rows)
