import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from l2lab.advice.estimators.design_effect import compute_design_weights, compute_residuals
from l2lab.advice.screening import clusters, screen
from l2lab.advice.screening.leakage import LeakageTest
from l2lab.advice.screening.roles import PROBABLE_ID
from l2lab.advice.screening.splitters import Grouping, Target, cut_blocks, nest_groups

# For parameters only: inside a test, its draws would depend on the tests before.
RNG = np.random.default_rng(1)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def screen_patients(patients, **columns):
    options = {name: columns.pop(name) for name in ("keep", "group") if name in columns}
    return screen(patients.drop(columns="outcome").assign(**columns), patients.outcome, **options)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", 7.0, "constant"),
        ("x", np.nan, "empty"),
        ("x", np.arange(120), PROBABLE_ID),
        ("x", RNG.permutation(120), PROBABLE_ID),
        ("PatientID", RNG.integers(0, 10**6, 120), "an id"),
        ("x", [f"P-{i:03}" for i in RNG.permutation(120)], "free text, or too many categories"),
        ("x", [f"seen for {i} days" for i in range(120)], "free text, or too many categories"),
        ("x", [f"2020-03-{1 + i % 9:02}" for i in range(120)], "a date"),
        ("x", [f"2020-{1 + i % 9:02}" for i in range(120)], "a date"),
        ("x", [f"Mar {1 + i % 9}, 2020" for i in range(120)], "a date"),
        ("x", [f"2020-03-05T10:{i % 60:02}:00" for i in range(120)], "a date"),
        ("x", [f"{1 + i % 9}. März 2020" for i in range(120)], "a date"),
        ("x", [f"mai {2010 + i % 9}" for i in range(120)], "a date"),
        ("x", [f"Office {2010 + i % 9}" for i in range(120)], None),
        ("x", [f"{'EIKJ'[i % 4]}{10 + i % 20}" for i in range(120)], None),
        ("x", RNG.choice(10**5, 120, replace=False), None),
        ("number of children", RNG.integers(0, 12, 120), None),
        ("body mass index", RNG.integers(18, 40, 120), None),
        ("node number", RNG.geometric(0.15, 120) ** 2 // 8, None),
        ("years", np.sort(RNG.integers(30, 60, 120)), None),
        ("Sample Number", RNG.integers(1, 80, 120), "an id"),
        ("Reynolds number", RNG.integers(500, 9000, 120), None),
        ("subject", RNG.choice(["art", "maths", "music", "law", "Latin", "French"], 120), None),
        ("column 1", np.sort(RNG.choice(999, 120, replace=False)), "an id"),
        ("fluid", RNG.integers(0, 30, 120), None),
        ("key", RNG.integers(0, 12, 120), None),
        ("NO", RNG.integers(5, 90, 120), None),
        ("No.", RNG.choice(999, 120, replace=False), "an id"),
        ("x", [f"T{1 + i % 4} N{i % 3} M0{i % 2}" for i in range(120)], None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exclusion_reasons(patients, name, values, reason):
    assert screen_patients(patients, **{name: values}).excluded == ({name: reason} if reason else {})


def test_excludes_target_copy_unless_kept(patients):
    copies = {
        "alive": patients.outcome.map({"ill": "no", "well": "yes"}),
        "days": patients.age.where(patients.outcome == "ill"),
    }
    assert screen_patients(patients, **copies).excluded == dict.fromkeys(copies, "repeats the target")
    assert "alive" in screen_patients(patients, **copies, keep=["alive"]).features


def test_warns_of_near_perfect_predictor(patients, rng):
    result = screen_patients(patients, marker=(patients.outcome == "ill") + rng.normal(0, 0.25, 120))
    assert "marker" in result.features and re.match(
        r"'marker' alone is right 9\d% of the time\. ", result.cautions[0]
    )
    assert not screen_patients(patients).cautions


def test_excludes_monotonic_function_of_numeric_target(patients):
    X = patients[["ward"]].assign(log_age=np.log(patients.age), decade=patients.age // 10)
    assert screen(X, patients.age).excluded == {"log_age": "repeats the target"}


def test_sorted_ordinal_column_is_not_an_id(rng):
    X = pd.DataFrame({"age": rng.normal(size=900), "income": np.sort(rng.integers(1, 25, 900))})
    result = screen(X, pd.Series(rng.integers(0, 2, 900)))
    assert not result.excluded and result.groups is None


def test_independent_rows_have_no_groups(rng):
    X = pd.DataFrame({f"x{i}": rng.poisson(1.3**i, 200) for i in range(10, 22)}).sort_values("x12")
    assert screen(X, X.x20 + rng.normal(0, 9, 200) > 190).groups is None


def test_threshold_predictor_is_not_an_id(patients, rng):
    glucose = pd.DataFrame({"glucose": rng.integers(70, 200, 300) * 3})
    result = screen(glucose, glucose.glucose > 400)
    assert not result.excluded and result.groups is None


@pytest.mark.parametrize("group", [None, "id"])
def test_forward_fills_id_given_on_first_visit(patients, group, rng):
    ids = pd.Series(np.arange(120) // 4).where(np.arange(120) % 4 == 0)
    assert (
        screen_patients(patients, id=ids, dose=rng.normal(size=120), group=group).groups.tolist()
        == (np.arange(120) // 4).tolist()
    )


def make_subjects(rng, count, rows):
    """Rows that resemble those of their subject and share its outcome, which is independent of the features."""
    subject = rng.permutation(np.arange(count).repeat(rows))
    X = pd.DataFrame(rng.normal(size=(count, 5))[subject] + rng.normal(0, 0.1, (len(subject), 5))).add_prefix(
        "f"
    )
    return X, pd.Series(subject % 2), subject


def is_grouped_by(groups, subject):
    return groups is not None and pd.Series(groups).groupby(subject).nunique().max() == 1


@pytest.mark.parametrize(
    ("count", "rows", "task"), [(8, 30, "binary"), (60, 4, "regression"), (45, 6, "multiclass")]
)
def test_detects_leakage_through_dropped_column(rng, count, rows, task):
    X, y, subject = make_subjects(rng, count, rows)
    y = {"binary": y, "multiclass": subject % 3, "regression": rng.normal(size=count)[subject]}[task]
    result = screen(X.assign(cage=subject**2), y, drop="cage")
    assert is_grouped_by(result.groups, subject) and result.groups.max() + 1 == count
    assert result.ties.source == "'cage'"


def test_subject_specific_measurement_defines_groups_and_is_used(rng):
    X, y, subject = make_subjects(rng, 50, 4)
    result = screen((X + rng.normal(0, 0.3, X.shape)).assign(height=rng.normal(170, 9, 50)[subject]), y)
    assert is_grouped_by(result.groups, subject) and "height" in result.features


def test_leaking_category_raises_with_both_scores_and_both_flags(rng):
    X, y, subject = make_subjects(rng, 10, 20)
    X["plant species"] = [f"s{index}" for index in subject]
    y ^= rng.random(200) < 0.05
    with pytest.raises(
        ValueError, match=r"\d\d% .* \d+% for new.*--keep='plant species'.*--group='plant species'"
    ):
        screen(X, y)
    kept, grouped = screen(X, y, keep="plant species"), screen(X, y, group="plant species")
    assert (
        kept.groups is None
        and "only for known values" in kept.ties.notes[0]
        and "plant species" in kept.features
    )
    assert is_grouped_by(grouped.groups, subject) and "plant species" not in grouped.features


@pytest.mark.parametrize("is_sorted", [False, True])
def test_decisive_category_is_a_predictor(rng, is_sorted):
    product = np.sort(rng.integers(0, 12, 240)) if is_sorted else rng.integers(0, 12, 240)
    X = pd.DataFrame({"product": [f"p{index}" for index in product], "x": rng.normal(size=240)})
    result = screen(X, (product % 2) ^ (rng.random(240) < 0.02))
    assert not result.excluded and result.groups is None


def test_chance_skill_beside_decisive_category_is_no_leak():
    assert LeakageTest(0.01, 0, 4).compute_leak(allow_partial=True) == 0
    assert LeakageTest(0.1, 0, 4).compute_leak(allow_partial=False) == 0.1


def test_crossed_ids_are_not_chained(rng):
    X, y, subject = make_subjects(rng, 60, 4)
    result = screen(X.assign(doctor_id=rng.integers(0, 25, 240), patient_id=subject), y)
    assert is_grouped_by(result.groups, subject) and result.groups.max() + 1 == 60


def test_nest_groups_keeps_inner_groups_whole_without_chaining():
    inner, outer = np.array([0, 1, 1, 2, 2, 3]), np.array([0, 0, 1, 1, 2, 2])
    assert nest_groups(inner, outer).tolist() == [0, 0, 0, 1, 1, 2]


def test_warns_when_group_column_leaves_leakage(rng):
    X, y, subject = make_subjects(rng, 30, 8)
    ties = screen(X.assign(patient_id=subject, day=rng.integers(0, 20, 240)), y, group="day").ties
    assert ties.source == "'day'" and "leaks through 'patient_id'" in ties.unresolved_leaks[0]


def test_id_explains_drift_of_consecutive_visits(rng):
    X, _, subject = make_subjects(rng, 40, 6)
    rows = subject.argsort()
    ties = screen(X.assign(patient_id=subject).iloc[rows], rng.integers(0, 2, 40)[subject[rows]]).ties
    assert ties.source == "'patient_id'" and ties.positions is None


def test_redundant_categories_are_not_leakage(rng):
    code = rng.integers(0, 20, 400)
    X = pd.DataFrame({"icd": [f"C{10 + i}" for i in code], "words": [chr(97 + i) * 3 for i in code]})
    result = screen(X.assign(age=rng.normal(size=400)), rng.random(400) < np.where(code % 2, 0.85, 0.15))
    assert not result.excluded and result.groups is None


@pytest.mark.parametrize("style", [None, "%d/%m/%Y", "%d. %B %Y", "%Y day %j", "hours"])
def test_autocorrelated_features_give_blocked_folds(rng, style):
    series = pd.DataFrame(lfilter([1], [1, -0.95], rng.normal(size=(200, 4)), axis=0)).add_prefix("s")
    if style:  # then only this column shows the order, and an id that crosses it must not hide it
        dates = pd.date_range("2020", periods=200).strftime(style).str.replace(". March", ". März")
        series["seen"] = np.arange(200) / 4 if style == "hours" else dates
        series = series.assign(user_id=rng.integers(0, 50, 200)).sample(frac=1, random_state=0)
    result = screen(series.drop(columns="s0"), series.s0 > series.s0.median())
    np.testing.assert_allclose(result.ties.positions, (series.index + 1) / 200)


def test_drift_is_confounded_unless_target_and_column_change_together(rng):
    noise = pd.DataFrame(rng.normal(size=(240, 4))).add_prefix("s")
    walks, is_later = noise.cumsum(), np.arange(240) >= 120
    assert screen(walks, is_later).ties.is_confounded
    real = screen(walks, walks.s0 + rng.normal(0, 0.3, 240)).ties
    assert real.positions is not None and not real.is_confounded
    assert screen(noise.add(2 * is_later, axis=0), is_later).groups is None  # a table that is sorted by class


def test_ordered_folds_are_contiguous_and_purged():
    positions = np.arange(1, 241) / 240
    folds = Grouping(cut_blocks(positions, 10), positions=positions).split(
        Target.encode(np.arange(240) % 2), 0
    )
    assert [held_out.tolist() for _, held_out in folds] == np.arange(240).reshape(5, 48).tolist()
    assert all(8 < abs(training[:, None] - held_out).min() < 12 for training, held_out in folds)


def test_ambiguous_id_raises_only_if_predictive(rng):
    X = pd.DataFrame({"income": np.sort(rng.choice(10**5, 300, replace=False)), "x": rng.normal(size=300)})
    y = pd.Series(rng.random(300) < X.income / 10**5)
    with pytest.raises(ValueError, match=r"'income' could be a row number.*--keep=income.*--drop=income"):
        screen(X, y)
    assert [list(screen(X, y, **{answer: "income"}).features) for answer in ("keep", "drop")] == [
        list(X),
        ["x"],
    ]
    assert screen(X, rng.permutation(y)).groups is None
    assert not screen(X.assign(income=X.income // 1000), y).excluded  # a sorted age repeats


def test_group_column_is_not_a_feature(patients):
    result = screen_patients(patients, clinic=np.arange(120) % 6, group="clinic")
    assert "clinic" not in result.features and result.groups.tolist() == (np.arange(120) % 6).tolist()


@pytest.mark.parametrize("by_class", [False, True])
def test_consecutive_visits_without_id_give_blocked_folds(rng, by_class):
    X, _, subject = make_subjects(rng, 40, 8)
    y = rng.integers(0, 2, 40)[subject]
    rows = np.lexsort([subject, y * by_class])
    ties = screen((X + rng.normal(0, 0.7, X.shape)).iloc[rows], y[rows]).ties
    assert (
        ties.source == "the order of the file"
        and pd.Series(y[rows]).groupby(ties.groups // 2).nunique().min() == 2
    )


@pytest.mark.parametrize(("max_linkage_rows", "dropped"), [(2000, []), (200, []), (2000, ["weight", "note"])])
def test_clusters_shuffled_near_duplicates(rng, monkeypatch, max_linkage_rows, dropped):
    """A dropped measurement or text repeats by chance, and must not pass for the subject's id."""
    monkeypatch.setattr(clusters, "MAX_LINKAGE_ROWS", max_linkage_rows)
    X, y, subject = make_subjects(rng, 80, 5)
    extra = pd.DataFrame(
        {"weight": rng.normal(70, 9, 400).round(1), "note": rng.integers(0, 300, 400).astype(str)}
    )
    groups = screen(X.join(extra[dropped]), y, drop=dropped).groups
    assert pd.Series(groups).groupby(subject).nunique().eq(1).mean() > 0.9 and groups.max() > 60


def test_dropped_id_does_not_displace_another(rng):
    X, y, subject = make_subjects(rng, 60, 4)
    X = X.assign(patient_id=subject, sample_id=subject // 6 * 2 + subject % 2)
    assert (
        screen(X + rng.normal(0, 3, X.shape) * (X.columns.str.len() == 2), y, drop="sample_id").ties.source
        == "'patient_id'"
    )


def test_loosely_similar_rows_raise_with_both_scores_and_both_answers(rng):
    X, y, _ = make_subjects(rng, 30, 8)
    X += rng.normal(0, 0.45, X.shape)
    with pytest.raises(ValueError, match=r"\d\d% .* \d+% for new.*--rows=independent.*--rows=clustered"):
        screen(X, y)
    assert screen(X, y, rows="independent").groups is None
    ties = screen(X, y, rows="clustered").ties
    assert ties.source == "similar rows" and "several clusters" in ties.unresolved_leaks[0]
    with pytest.raises(ValueError, match="needs 3 numeric columns"):
        screen(X.iloc[:, :2], y, rows="clustered")


def test_smooth_signal_and_separated_classes_are_not_subjects(rng):
    X, labels = pd.DataFrame(rng.normal(size=(280, 4))).add_prefix("x"), rng.permutation(280) % 14
    assert screen(X, X.x0 * X.x1 + rng.normal(0, 0.2, 280)).groups is None
    X = (X + 5 * rng.normal(size=(14, 4))[labels]).assign(name=labels.astype(str))
    assert screen(X, labels, drop="name", task="multiclass").groups is None


@pytest.mark.parametrize("keys", [["species"], ["age"], ["species", "age"], ["y"], ["species", "y"]], ids=str)
def test_sorted_table_is_screened_like_shuffled_one(rng, keys):
    """The sort keys have strong and nonlinear effects, on the target and on the other columns."""
    species, age = rng.integers(0, 3, 300), rng.uniform(-2, 2, 300)
    effect = np.array([0, 5, 2])[species] + 3 * np.cos(2 * age)
    table = pd.DataFrame(effect[:, None] + rng.normal(size=(300, 4)), columns=["a", "b", "c", "y"])
    table = table.assign(age=age, species=np.array([*"pqr"])[species]).sort_values(keys)
    assert screen(table.drop(columns="y"), table.y).groups is None


def test_residuals_match_scikit_learn(rng):
    X, groups = rng.normal(size=(60, 3)), np.arange(60) // 4
    y = X[:, 0] + rng.normal(size=60)
    expected = min(
        (
            y
            - y.mean()
            - cross_val_predict(
                Ridge(60 * alpha, fit_intercept=False),
                X - X.mean(axis=0),
                y - y.mean(),
                cv=PredefinedSplit(groups % 10),
            )
            for alpha in 10.0 ** np.arange(-3, 3)
        ),
        key=np.linalg.norm,
    )
    np.testing.assert_allclose(compute_residuals(X, y, groups)[:, 0], expected)


def test_design_effect_needs_shared_residuals_and_inputs(rng):
    groups, noise = np.arange(300) // 30, rng.normal(size=(300, 11))
    shared = rng.normal(size=(10, 11))[groups] + noise / 10
    assert compute_design_weights(shared[:, 1:], shared[:, 0], groups).sum() < 20  # ten subjects
    assert (
        compute_design_weights(shared[:, 1:2], 3 * shared[:, 1] + noise[:, 0], groups).sum() > 150
    )  # sorted
    assert compute_design_weights(noise[:, 1:3], shared[:, 0], groups).sum() > 150  # ten clinics


@pytest.mark.parametrize("keys", [["y", "sex", "weight"], ["site", "sex", "age"]], ids=str)
def test_sorting_by_several_columns_creates_no_groups(rng, keys):
    sex, age = rng.integers(0, 2, 400), rng.integers(20, 80, 400)
    table = pd.DataFrame({"sex": sex, "age": age, "site": rng.choice([*"abc"], 400)})
    table = table.assign(weight=sex + rng.normal(size=400), pulse=age / 20 + rng.normal(size=400))
    table = table.assign(y=table.pulse + table.weight + rng.logistic(size=400) > 3).sort_values(keys)
    assert screen(table.drop(columns="y"), table.y).groups is None


@pytest.mark.parametrize("shuffled", [False, True])
def test_subject_numbers_ordered_by_class_raise(rng, shuffled):
    X, _, subject = make_subjects(rng, 60, 5)
    X = X.assign(Proband=np.where(subject < 30, 101, 171) + subject).sample(frac=0.8, random_state=0)
    X = X if shuffled else X.sort_values("Proband")
    with pytest.raises(ValueError, match=r"'Proband' could .*--keep"):
        screen(X, X.Proband > 200)
    assert is_grouped_by(screen(X, X.Proband > 200, drop="Proband").groups, X.Proband.to_numpy())


@pytest.mark.parametrize("typo", [np.nan, 8])
def test_row_number_with_typo_raises(rng, typo):
    X = pd.DataFrame({"lfd": np.arange(200.0), "x": rng.normal(size=200)}).replace(7, typo)
    with pytest.raises(ValueError, match="'lfd' could be"):
        screen(X, X.index >= 90)


@pytest.mark.parametrize("drop", [[], ["price"]])
def test_sorting_by_measurement_creates_no_groups(rng, drop):
    price = np.sort(rng.normal(size=500))
    X = pd.DataFrame(np.exp(price[:, None] + rng.normal(0, 0.8, (500, 4)))).add_prefix("size")
    result = screen(X.assign(price=price), price + rng.normal(0, 0.3, 500) > 0, drop=drop)
    assert result.groups is None and not result.ties.unresolved_leaks


def test_rejects_unknown_column(patients):
    with pytest.raises(ValueError, match="no column 'Ward'"):
        screen_patients(patients, keep="Ward")


def test_saturating_measurement_creates_no_groups(rng):
    y = rng.random(400) < 0.4
    pulse = np.where(y & (rng.random(400) < 0.8), 1, rng.random(400))
    assert screen(pd.DataFrame({"pulse": pulse, "x": rng.normal(size=400)}), y).groups is None


def test_rejects_masked_labels(patients):
    with pytest.raises(ValueError, match="1 missing labels"):
        screen(patients.iloc[:, :3], np.ma.array(np.arange(120) % 2, mask=np.arange(120) == 7))
