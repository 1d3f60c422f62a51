"""From a file to a saved model, a report and predictions."""

import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.metrics import log_loss

from l2lab import advise, load_model
from l2lab.advice import pipeline
from l2lab.advice.cli import main
from l2lab.advice.estimators.names import BASE_RATE, BOOSTING, L2_NETWORK, LINEAR, POSTERIOR
from l2lab.advice.model import UnfamiliarRowsWarning
from l2lab.advice.notebook import hide_traceback, resolve_data_path
from l2lab.advice.report.formatting import format_quantity
from l2lab.advice.report.scores import OutOfFold, decide_verdict
from l2lab.advice.screening.splitters import Grouping, Target


@pytest.fixture
def run_advise(tmp_path, monkeypatch):
    """The repeated folds and the search for a weight decay are slow, and have test files of their own."""
    monkeypatch.setattr("l2lab.advice.evaluation.MAX_REPEATS", 1)
    monkeypatch.setattr("l2lab.advice.report.regularization.estimate_lambda", lambda *_, **__: (0.1,))

    def run_advise(table, **settings):
        table.to_csv(tmp_path / "table.csv", index=False)
        return advise(
            tmp_path / "table.csv",
            "outcome",
            **{"out": tmp_path / "out", "hidden": 4, "model": "linear"} | settings,
        )

    return run_advise


def test_grouped_noise_shows_no_skill_with_id_dropped(run_advise):
    rng, subjects = np.random.default_rng(0), np.arange(40).repeat(4)
    table = pd.DataFrame(rng.normal(size=(40, 6))[subjects] + rng.normal(0, 0.1, (160, 6))).add_prefix("f")
    advice = run_advise(
        table.assign(who=subjects, outcome=subjects % 2).sample(frac=1, random_state=0), drop="who"
    )
    assert advice.scores.loss.min() > 0.6 and advice.verdict == "no evidence"
    assert str(advice).startswith("These rows show no clear way") and "'who' (dropped, as asked)" in str(
        advice
    )
    assert (
        advice.recommended == LINEAR
        and load_model(advice.folder / "model.json").predict(table).iloc[:, 0].nunique() > 100
    )


def test_saves_posterior_and_its_effects_have_credible_bands(run_advise):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    truth = 1 / (1 + np.exp(-4 * table.a * table.b))
    advice = run_advise(table.assign(outcome=(rng.random(300) < truth).astype(int)), model=None)
    assert list(advice.scores.index) == [BASE_RATE, POSTERIOR, L2_NETWORK, LINEAR, BOOSTING]
    assert advice.recommended == POSTERIOR and advice.scores.verdict[LINEAR] == "worse"
    assert (
        abs(load_model(advice.folder / "model.json").predict(table)["probability of 1"] - truth).mean() < 0.1
    )
    assert advice.loss == pytest.approx(log_loss(advice.y, advice.predictions[POSTERIOR]))
    assert str(advice).startswith("Assuming one row per subject, these columns can predict")
    points = [point for effect in advice.compute_effects() for point in effect.points]
    assert len(points) == 10 and all(point.low < point.mean < point.high for point in points)


@pytest.mark.parametrize("model", ["posterior", "linear"])
def test_regression_reports_errors_effects_and_intervals_in_units(run_advise, tmp_path, model):
    rng = np.random.default_rng(0)
    year, fat = rng.integers(1995, 2015, 150), rng.integers(10, 50, 150)
    weight = 40 + 2 * (year - 1995) + rng.normal(0, 3, 150)
    table = pd.DataFrame(
        {"year": year, "fat": [f"{x}%" for x in fat], "outcome": [f"{x:.1f} kg" for x in weight]}
    )
    advice = run_advise(table, model=model)
    assert (advice.task, advice.verdict, advice.positive) == ("regression", "can predict", None)
    assert advice.scores.MAE.iloc[1] == pytest.approx(
        3 * (2 / np.pi) ** 0.5, rel=0.2
    ) and "\xa0kg, against" in str(advice)
    np.testing.assert_allclose(advice.tabulate_coverage().coverage, [0.5, 0.8, 0.9], atol=0.1)
    by_year, by_fat = advice.compute_effects()
    assert all(
        point.mean == pytest.approx(40 + 2 * (int(point.label) - 1995), abs=2) for point in by_year.points
    )
    assert all(point.label.endswith("%") for point in by_fat.points)
    predictions = load_model(advice.folder / "model.json").predict(tmp_path / "table.csv")
    assert 0.8 < (predictions["90% from"].lt(weight) & predictions["90% to"].gt(weight)).mean() < 0.98


def test_multiclass_report_leads_with_confusion_matrix(run_advise, patients):
    table = patients.assign(
        outcome=(patients.age + patients.dose.fillna(0) * 3) // 40, ward=np.arange(120) % 3
    )
    advice = run_advise(table, categorical="ward")
    expected = pd.crosstab(advice.y, advice.predictions[LINEAR].idxmax(axis=1))
    assert advice.task == "multiclass" and advice.model.preprocessor.columns[2].categories == ["0", "1", "2"]
    assert advice.tabulate_confusion()[expected.columns].to_numpy().tolist() == expected.to_numpy().tolist()
    page = BeautifulSoup((advice.folder / "report.html").read_text("utf-8"), "html.parser")
    assert page.table["id"] == "confusion" and "cross_entropy(" in page.select_one("pre.snippet").text


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (2005, "", "2005"),
        (12345.6, "", "12,346"),
        (0.255, "%", "25.5%"),
        (-0.01234, "kg", "−0.0123\xa0kg"),
        (-1234.5, "$", "−$1234"),
        (10068, "s", "2:47:48"),
        (100, "", "100"),
        (0, "", "0"),
    ],
)
def test_formats_quantity(value, unit, expected):
    assert format_quantity(value, unit) == expected


def test_effects_show_each_class_that_moves(run_advise):
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 90, 150)
    labels = np.array(["mild", "moderate", "severe"])[np.digitize(age + rng.normal(0, 8, 150), [40, 70])]
    advice = run_advise(pd.DataFrame({"age": age, "outcome": labels}))
    changes = {
        effect.label: effect.points[-1].mean - effect.points[0].mean for effect in advice.compute_effects()
    }
    assert (
        list(changes) == ["mild", "moderate", "severe"] and changes["severe"] > 0.5 > -0.5 > changes["mild"]
    )


def test_concurrent_run_takes_the_next_directory_and_leaves_no_lock(
    run_advise, patients, tmp_path, monkeypatch
):
    save_model, evaluate = pipeline.save_model, pipeline.CrossValidation.evaluate

    def evaluate_without_files(validation):
        assert not (tmp_path / "out").exists()  # so a run that is killed while it trains leaves nothing
        return evaluate(validation)

    def save_after_other_run(model, path):
        (tmp_path / "out" / "model.json").write_text("other")
        save_model(model, path)

    monkeypatch.setattr(pipeline.CrossValidation, "evaluate", evaluate_without_files)
    monkeypatch.setattr(pipeline, "save_model", save_after_other_run)
    assert run_advise(patients).folder == tmp_path / "out" / "table"
    assert (tmp_path / "out" / "model.json").read_text() == "other"
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == [
        "model.json",
        "model.json",
        "report.html",
        "table",
        "training-data.npz",
    ]


def test_closed_pipe_prints_no_traceback():
    code = "import l2lab.advice.cli as cli; cli._run_predict = lambda **_: 'done'; cli.main(['predict', 'a', 'b'])"
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, b"")


def test_suggested_option_is_translated_under_make(monkeypatch):
    def ask(**settings):
        raise ValueError("Add --keep=income")

    monkeypatch.setattr("l2lab.advice.cli._run_advise", ask)
    monkeypatch.setenv("MAKELEVEL", "1")
    with pytest.raises(SystemExit, match="write --keep as KEEP="):
        main(["advise"])


def test_excludes_rows_without_any_predictor(run_advise, patients):
    table = pd.concat([patients, pd.DataFrame({"outcome": ["well"] * 30})], ignore_index=True)
    advice = run_advise(table.assign(id=range(150)))
    assert len(advice.y) == 120 and "Left out 30 rows without any predictor: lines 122, " in str(advice)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "trees"}, "model must be one of"),
        ({"rows": "sorted"}, "rows must be one of"),
        ({"group": 4}, "'outcome' is the target"),
        ({"keep": "age", "drop": "age"}, "both `keep` and `drop` name 'age'"),
        ({"group": "smoker"}, "grouping by 'smoker' gives 2"),
    ],
)
def test_rejects_invalid_setting(run_advise, patients, settings, message):
    with pytest.raises(ValueError, match=message):
        run_advise(patients.assign(smoker=np.arange(120) % 2), **settings)


def test_positive_class_changes_no_score_and_model_is_not_overwritten(run_advise, patients):
    first = run_advise(patients)
    before, second = (first.folder / "model.json").read_bytes(), run_advise(patients, positive="WELL")
    assert (first.positive, second.positive, first.used) == ("ill", "well", ["age", "dose", "ward"])
    pd.testing.assert_frame_equal(first.scores, second.scores)
    assert first.count_errors() == second.count_errors()[::-1]
    assert (first.folder / "model.json").read_bytes() == before != (second.folder / "model.json").read_bytes()


@pytest.mark.parametrize(
    ("yes", "no"),
    [("Checked", "Unchecked"), ("WAHR", "FALSCH"), (1, 0), ("+", "-"), ("Sí", "No"), ("Да", "Нет")],
)
def test_affirmative_label_is_positive_even_if_majority(yes, no):
    assert pipeline.choose_positive_class(pd.Series([yes, yes, no]), None) == yes


def test_warns_of_sentinel_value_with_working_command(run_advise, patients, tmp_path, capsys):
    advice = run_advise(patients.assign(age=patients.age.mask(patients.index % 14 == 0, 0)), missing="-1")
    warning, _, command = advice.suggest_missing_codes()
    assert (
        "may mean missing: 0 in 'age' (9 rows)" in warning
        and command in advice.summarize(for_shell=True)
        and "--missing=-1,age=0" in command
    )
    arguments = shlex.split(command)
    main([*arguments[arguments.index("advise") :], "--out", str(tmp_path / "again")])
    assert "stand apart" not in capsys.readouterr().out


def test_notebook_resolves_data_from_project_directory_and_hides_traceback(patients, tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    patients.to_csv(tmp_path / "table.csv")
    with pytest.raises(ValueError) as raised, hide_traceback():
        advise(*resolve_data_path("table.csv", "result"))
    (line,) = raised.value._render_traceback_()
    assert line.startswith("Error: there is no column 'result'")


def test_large_table_skips_posterior(run_advise, patients, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_POSTERIOR_ROWS", 100)
    advice = run_advise(patients, model=None)
    assert advice.recommended == L2_NETWORK and POSTERIOR not in advice.scores.index


def test_unwritable_output_directory_fails_before_training(run_advise, patients, tmp_path, monkeypatch):
    monkeypatch.delattr(pipeline, "CrossValidation")
    with pytest.raises(ValueError, match="cannot write"):
        run_advise(patients, out=tmp_path / "table.csv" / "directory")
    with pytest.raises(NameError):
        run_advise(patients)
    assert not (tmp_path / "out").exists()


def test_failed_write_leaves_no_file(run_advise, patients, tmp_path, monkeypatch):
    def write_partially(path):
        path.open("w").close()
        raise OSError("disk full")

    model = run_advise(patients, out=tmp_path / "first").folder / "model.json"
    monkeypatch.setattr(Path, "write_bytes", lambda path, _: write_partially(path))
    with pytest.raises(OSError, match="disk full"):
        run_advise(patients)
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(pd.DataFrame, "to_csv", lambda _, path, **options: write_partially(path))
    with pytest.raises(SystemExit, match="disk full"):
        main(["predict", str(model), str(tmp_path / "table.csv"), "--out", str(tmp_path / "out")])
    assert not list((tmp_path / "out").iterdir())


def test_predict_command_escapes_and_counts_only_formulas(run_advise, patients, tmp_path, python):
    table = patients.replace({"outcome": {"ill": "+", "well": "-"}}).assign(
        note=["=1+1", "-A1", "-1e-5", "+/-"] * 30
    )
    model = run_advise(table, drop="note").folder / "model.json"
    arguments = ["predict", str(model), str(tmp_path / "table.csv"), "--out", str(tmp_path / "new")]
    code = f"import sys, l2lab.advice.cli as cli; cli.main({arguments}); print(*sys.modules)"
    note, _, modules = python(code).splitlines()
    actual = pd.read_csv(tmp_path / "new" / "table.csv")
    assert set(actual.prediction) == {"+", "-"} and set(actual.note) == {"'=1+1", "'-A1", "-1e-5", "+/-"}
    assert note.startswith("Note: 60 cells got a leading apostrophe")
    assert not {"sklearn", "scipy.stats", "matplotlib", "jinja2", "dateparser", "python_calamine"} & set(
        modules.split()
    )


def test_predict_command_applies_threshold_and_writes_new_file(run_advise, patients, tmp_path):
    model = run_advise(patients).folder / "model.json"
    for threshold in "0.1", "0.9":
        main(
            [
                "predict",
                str(model),
                str(tmp_path / "table.csv"),
                "--threshold",
                threshold,
                "--out",
                str(tmp_path),
            ]
        )
    for name, threshold in ("table-2.csv", 0.1), ("table-3.csv", 0.9):
        actual = pd.read_csv(tmp_path / name)
        assert ((actual["probability of ill"] > threshold) == (actual.prediction == "ill")).all()


@pytest.mark.parametrize("option", ["--groups=ward", "--tar=outcome"])
def test_rejects_unknown_option(option, capsys):
    with pytest.raises(SystemExit):
        main(["advise", "table.csv", option])
    assert "unrecognized arguments" in capsys.readouterr().err


def test_names_the_line_of_a_typo_in_the_target(run_advise, patients):
    typo = np.where(patients.index == 7, 1000, 1)
    advice = run_advise(patients.assign(outcome=typo * (patients.age + patients.index % 7)))
    assert (
        advice.verdict == "can predict"
        and "typos on line 9 (" in str(advice)
        and "R² is 0.99." in str(advice)
    )


def test_better_density_with_worse_mean_is_no_evidence():
    y = np.arange(20.0)
    target, ties = Target.encode(y), Grouping(np.arange(20))
    results = {
        BASE_RATE: OutOfFold(2 + y / 100, y * 0 + y.mean()),
        "good": OutOfFold(y * 0, y),
        "bad": OutOfFold(y * 0, -y),
    }
    assert [decide_verdict(results, name, target, ties) for name in ("good", "bad")] == [
        "can predict",
        "no evidence",
    ]


def test_command_prints_only_data_warnings_as_notes(monkeypatch, capsys):
    def warn_twice(**settings):
        warnings.warn("about the data", UnfamiliarRowsWarning, stacklevel=1)
        warnings.warn("from a library", UserWarning, stacklevel=1)
        return "done"

    monkeypatch.setattr("l2lab.advice.cli._run_predict", warn_twice)
    with pytest.warns(UserWarning, match="from a library"):
        main(["predict", "model.json", "table.csv"])
    assert capsys.readouterr().out == "Note: about the data\ndone\n"


def test_command_imports_no_numerical_library_before_parsing_arguments(python):
    code = "import sys, l2lab.advice.cli; print({'numpy', 'pandas', 'sklearn', 'numba'} & set(sys.modules))"
    assert python(code) == "set()"


def test_written_predictions_resolve_a_target_with_a_large_offset(run_advise, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(60).round(2)
    advice = run_advise(pd.DataFrame({"x": x, "outcome": 1e9 + x + rng.normal(0, 0.1, 60)}), model="linear")
    main(
        [
            "predict",
            str(advice.folder / "model.json"),
            str(tmp_path / "table.csv"),
            f"--out={tmp_path / 'out'}",
        ]
    )
    written = pd.read_csv(tmp_path / "out" / "table.csv")
    np.testing.assert_allclose(written.prediction - 1e9, x, atol=0.1)
