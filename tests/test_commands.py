"""The make commands that take a user's own text, and the check that `make verify` can fail."""

import os
import shutil
import subprocess
import sys
from html import escape

import pandas as pd
import pytest

from scripts import notebooks

SPECIAL_CHARACTERS = '<script>$(touch pwned)`id` $x$ \' "q"'
DOUBLED_PENALTY = """
original_train_lanes = train_lanes


def train_lanes(on_progress, splits, architecture, lambdas, *args, **kwargs):
    return original_train_lanes(on_progress, splits, architecture, 2 * lambdas, *args, **kwargs)
"""


def run_make(tmp_path, *arguments):
    command = ["make", "--silent", "--assume-old=setup", f"PY='{sys.executable}'", *arguments]
    environment = os.environ | {"L2LAB_OUTPUT": str(tmp_path), "MAKEFLAGS": "", "MAKELEVEL": ""}
    return subprocess.run(command, cwd=notebooks.ROOT, env=environment, capture_output=True, text=True)


def test_advise_and_predict_treat_user_text_literally(patients, tmp_path):
    file = tmp_path / "it's $(shell touch pwned) 100%.csv"
    labels = patients.pop("outcome").map({"ill": "=1+1", "well": "<b>well</b>"})
    patients.assign(**{SPECIAL_CHARACTERS: labels, "<i>id</i>": range(120), "x": 1.5}).to_csv(
        file, index=False, sep=";"
    )
    process = run_make(
        tmp_path,
        "advise",
        f"DATA={file}",
        f"TARGET={SPECIAL_CHARACTERS}",
        "POSITIVE==1+1",
        "DROP=x",
        "MODEL=linear",
        "TASK=binary",
        "CATEGORICAL=ward",
        "MISSING=-1, age=20",
    )
    assert (process.returncode, process.stderr) == (0, "")
    (report,) = tmp_path.glob("advice/*/report.html")
    page = report.read_text("utf-8")
    assert "$(touch pwned)`id` $x$" in page and escape("<i>id</i>") in page and "logistic regression" in page
    assert not any(tag in page for tag in ("<script", "<b>well", "<i>id", 'src="http'))
    assert not (notebooks.ROOT / "pwned").exists()

    assert (
        run_make(tmp_path, "predict", f"MODEL={report.with_name('model.json')}", f"DATA={file}").returncode
        == 0
    )
    predictions = pd.read_csv(next(tmp_path.glob("predictions/*.csv")))
    assert set(predictions.prediction) == {"'=1+1", "<b>well</b>"}
    assert ((predictions["probability of =1+1"] > 0.5) == (labels == "=1+1")).mean() > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["TARGET=result"], "no column 'result'"),
        ([], "give both"),
        (["GROUPS=ward"], "no setting GROUPS"),
        (["target=outcome"], "no setting target"),
    ],
)
def test_invalid_setting_gives_one_error_message(patients, tmp_path, arguments, message):
    patients.to_csv(tmp_path / "a.csv", index=False)
    process = run_make(tmp_path, "advise", f"DATA={tmp_path / 'a.csv'}", *arguments)
    error_line, *make_lines = process.stderr.splitlines()
    assert process.returncode and message in error_line and len(make_lines) <= 1
    assert not (tmp_path / "advice").exists()


def test_verify_fails_when_penalty_is_doubled(tmp_path):
    for directory in "l2lab", "scripts", "notebooks":
        shutil.copytree(notebooks.ROOT / directory, tmp_path / directory)
    (tmp_path / "data").mkdir()
    shutil.copy(notebooks.ROOT / "data" / "template.csv", tmp_path / "data")
    with (tmp_path / "l2lab" / "study" / "methods.py").open("a", encoding="utf-8") as module:
        module.write(DOUBLED_PENALTY)
    process = subprocess.run(
        [sys.executable, "-m", "scripts.verify", "template"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        process.returncode
        and " failed" in process.stdout
        and "data/template.csv is not what" in process.stderr
    )
