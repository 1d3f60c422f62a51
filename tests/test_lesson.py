"""The lesson and the exercises with other parameters: they run, and their prose is true of their results."""

import ast
import re
import warnings

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from IPython.display import Markdown
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, WhiteKernel
from sklearn.linear_model import Ridge

from scripts.notebooks import find_notebooks


def run_notebook(name, **parameters):
    """Execute a notebook in this process, drawing no figure. Return its variables and its Markdown outputs."""
    (path,), variables, texts = find_notebooks([name]), {"__name__": "__main__"}, []
    with plt.rc_context(), warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type != "code":
                continue
            statements = ast.parse(cell.source).body
            if isinstance(statements[-1], ast.Expr):
                statements[-1:] = ast.parse(f"_ = {ast.unparse(statements[-1])}").body
            exec(compile(ast.Module(statements), path.name, "exec"), variables)
            if isinstance(output := variables.pop("_", None), Markdown):
                texts.append(output.data)
            if "parameters" in cell.metadata.get("tags", []):
                variables |= parameters
            plt.close("all")
    return variables, "\n".join(texts)


# The parameters that are not listed keep their defaults. The samplers get a tenth of their budget.
LESSON_CASES = [
    {"sample_count": 100},
    {"noise_std": 0.1, "seed": 1},
    {"prior_std": 0.1},
    {"prior_std": 2, "sample_count": 8, "seed": 2},
    {"prior_std": 5},
    {"prior_std": 20, "sample_count": 200, "noise_std": 0.02},
    {"prior_std": 0.05, "sample_count": 3, "noise_std": 2},
]


def check_lesson_prose(lesson, text):
    """Compare each statement with a value that is computed in another way than in the lesson."""
    Phi, y, Phi_test, y_test = (lesson[name] for name in ("Phi", "y", "Phi_test", "y_test"))
    noise_std, prior_std = lesson["noise_std"], lesson["prior_std"]

    def compute_test_loss(strength):
        ridge = Ridge(len(y) * strength, fit_intercept=False, solver="svd").fit(Phi, y)
        return np.mean((ridge.predict(Phi_test) - y_test) ** 2) / 2

    best_index = np.argmin([compute_test_loss(strength) for strength in lesson["strengths"]])
    assert ("On the left the model *overfits*" in text) == (best_index != 0)
    assert ("On the right it *underfits*" in text) == (best_index != 2)
    assert text.count("agree to 0.001") == 3

    kernel = ConstantKernel(prior_std**2) * DotProduct(1e-9) + WhiteKernel(noise_std**2)
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(Phi, y)
    mean, std = process.predict(Phi_test, return_std=True)
    coverage = round(100 * np.mean(abs(y_test - mean) < norm.ppf(0.95) * std))
    reading = "too few" if coverage < 85 else "more than it claims" if coverage > 95 else "close"
    assert f"**{coverage}%** of the test samples. That is {reading}" in text
    assert f"ln p(y) = {process.log_marginal_likelihood_value_:.2f}".replace("-", "−") in text

    losses = [compute_test_loss(strength) for strength in lesson["lambdas"]]
    assert ("gave a good λ" in text) == (losses[lesson["best_index"]] < 1.1 * min(losses))
    numpy_draws, engine_draws = lesson["numpy_draws"], lesson["engine_draws"]
    differences = [
        abs(statistic(numpy_draws, 0) - statistic(engine_draws, 0)) for statistic in (np.mean, np.std)
    ]
    assert ("The samplers agree" in text) == np.all(differences < 0.3 * engine_draws.std(axis=0))
    assert "1.1 times the limit: 0% accepted" in text and not re.search(r"\b(nan|inf)\b", text)


@pytest.mark.parametrize("parameters", LESSON_CASES, ids=str)
def test_lesson_prose_is_true_of_other_parameters(parameters):
    check_lesson_prose(*run_notebook("lesson", **parameters, gradient_count=6000, draws=20))


def test_lesson_samplers_converge_with_default_budget():
    lesson, text = run_notebook("lesson", sample_count=30, seed=3)
    check_lesson_prose(lesson, text)
    assert lesson["linear_discrepancy"] < 0.2 and "The samplers agree" in text


@pytest.mark.parametrize("parameter", [{"sample_count": 1}, {"noise_std": 0}, {"prior_std": -1}], ids=str)
def test_lesson_error_names_invalid_parameter(parameter):
    with pytest.raises(ValueError, match=f"^{next(iter(parameter))} must be"):
        run_notebook("lesson", **parameter)


def read_numbers(pattern, text):
    return np.array(re.findall(pattern, text), float)


@pytest.mark.parametrize("seed", [1, 2])
class TestExerciseAnswers:
    """The seed is the only parameter. Each test checks what the answers state in words."""

    def test_replication(self, seed):
        variables, text = run_notebook("1-replication", seed=seed)
        predicted, measured = read_numbers(r"predicted (\S+), measured (\S+)", text).T
        assert measured == pytest.approx(predicted, abs=0.001) and measured[0] > 0.9
        assert variables["shuffled"].margin > 1.5 * variables["paired"].margin
        assert 1.3 < variables["rounded_distance"] < 2.7 and variables["exact_distance"] > 3.5

    def test_law(self, seed):
        variables, text = run_notebook("2-law", seed=seed)
        relu, tanh = read_numbers(r"- \w+: (\S+) and (\S+)", text)
        assert relu[0] == pytest.approx(relu[1], rel=0.03) and tanh[0] != pytest.approx(tanh[1], rel=0.1)
        assert variables["change"] > 0.01 and variables["ratios"] == pytest.approx(1, abs=0.6)

    def test_bayes(self, seed):
        variables, text = run_notebook("3-bayes", seed=seed)
        assert variables["stds"] / np.sqrt(variables["widths"]) == pytest.approx(0.7, abs=0.05)
        assert variables["predictive_loss"] < variables["draw_loss"]
        short, default = read_numbers(r"R-hat up to (\S+),", text)
        assert short > 1.2 and default <= 1.05

    def test_use(self, seed):
        variables, text = run_notebook("4-use", seed=seed)
        assert variables["leaked"] < variables["correct"]
        assert read_numbers(r"contains (\d+)%", text) == pytest.approx([50, 90], abs=12)
