"""Evaluate published claims against our estimates, by decision rules that are fixed before the run."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import pandas as pd

from l2lab.results import save_table
from l2lab.study.estimates import Estimate, format_number

VERDICTS = "replicated", "same direction", "inconclusive", "not replicated"
REPLICATED, SAME_DIRECTION, INCONCLUSIVE, NOT_REPLICATED = VERDICTS
MIXED = "mixed"  # the verdict of a claim whose statistics have different verdicts


@dataclass(frozen=True)
class Claim:
    """A published statistic. Except for `reported_replicates`, the fields are columns of data/claims.csv."""

    id: str
    source: str
    claim: str
    reported: float = np.nan
    _: KW_ONLY
    says: str = ""
    reported_replicates: int = 9
    calibration: bool = False

    def compute_tolerance(self, estimate: Estimate) -> float:
        """Return the largest difference from `reported` that counts as replicated, or NaN if none does.

        :meta private:
        """
        return np.nan

    def decide_verdict(self, estimate: Estimate) -> str:
        """Judge the claim.

        Parameters
        ----------
        estimate : Estimate
            Our measurement of its statistic.

        Returns
        -------
        str
            "replicated", "same direction", "inconclusive" or "not replicated".
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Effect(Claim):
    """A slope or a difference of a reported size. The null hypothesis is zero.

    Parameters
    ----------
    id, source, claim : str
        A short name, the place in the publication, and the statistic's name.
    reported : float, default=nan
        The published value.
    says : str, default=""
        The claim in words. One of the statistics that share an `id` needs it.
    reported_replicates : int, default=9
        The publication's number of data sets.
    calibration : bool, default=False
        Whether the claim helped to choose an interpretation, and so is no independent test.
    rounding : float, default=0.0
        Half a unit of the last published digit. It widens the range that counts as replicated.

    Examples
    --------
    >>> from l2lab.claims import Effect
    >>> from l2lab.study.estimates import bootstrap
    >>> Effect("slope", "Fig. 1", "Slope", 2.0).decide_verdict(bootstrap([0.9, 1.0, 1.1, 1.0]))
    'same direction'
    """

    rounding: float = field(default=0.0, kw_only=True)

    def compute_tolerance(self, estimate: Estimate) -> float:
        is_inconclusive = estimate.low <= min(self.reported, 0) and max(self.reported, 0) <= estimate.high
        prediction_margin = estimate.compute_prediction_margin(self.reported_replicates)
        return np.nan if is_inconclusive else prediction_margin + self.rounding

    def decide_verdict(self, estimate: Estimate) -> str:
        if np.isnan(tolerance := self.compute_tolerance(estimate)):
            return INCONCLUSIVE
        if abs(self.reported - estimate.value) <= tolerance:
            return REPLICATED
        has_same_sign = estimate.low > 0 if self.reported > 0 else estimate.high < 0
        return SAME_DIRECTION if has_same_sign else NOT_REPLICATED


@dataclass(frozen=True, kw_only=True)
class Level(Claim):
    """A level, or the absence of an effect, that should hold within an equivalence margin.

    Parameters
    ----------
    id, source, claim : str
        A short name, the place in the publication, and the statistic's name.
    reported : float, default=nan
        The published value.
    says : str, default=""
        The claim in words. One of the statistics that share an `id` needs it.
    reported_replicates : int, default=9
        The publication's number of data sets.
    calibration : bool, default=False
        Whether the claim helped to choose an interpretation, and so is no independent test.
    margin : float
        The largest difference from `reported` that does not matter.

    Examples
    --------
    >>> from l2lab.claims import Level
    >>> from l2lab.study.estimates import bootstrap
    >>> Level("loss", "Fig. 1", "Loss", 1.1, margin=0.3).decide_verdict(bootstrap([0.9, 1.0, 1.1, 1.0]))
    'replicated'
    """

    margin: float

    def compute_tolerance(self, estimate: Estimate) -> float:
        prediction_margin = estimate.compute_prediction_margin(self.reported_replicates)
        tolerance = max(
            self.margin - estimate.margin, prediction_margin if prediction_margin <= self.margin else -1
        )
        return tolerance if tolerance >= 0 else np.nan

    def decide_verdict(self, estimate: Estimate) -> str:
        if (distance := abs(self.reported - estimate.value)) <= self.compute_tolerance(estimate):
            return REPLICATED
        return NOT_REPLICATED if distance > self.margin + estimate.margin else INCONCLUSIVE


@dataclass(frozen=True)
class Comparison(Claim):
    """A paired difference that is claimed to be positive. The null hypothesis is zero.

    Parameters
    ----------
    id, source, claim : str
        A short name, the place in the publication, and the statistic's name.
    reported : float, default=nan
        The published value.
    says : str, default=""
        The claim in words. One of the statistics that share an `id` needs it.
    reported_replicates : int, default=9
        The publication's number of data sets.
    calibration : bool, default=False
        Whether the claim helped to choose an interpretation, and so is no independent test.

    Examples
    --------
    >>> from l2lab.claims import Comparison
    >>> from l2lab.study.estimates import bootstrap
    >>> Comparison("gain", "Fig. 1", "Gain").decide_verdict(bootstrap([0.9, 1.0, 1.1, 1.0]))
    'replicated'
    """

    def decide_verdict(self, estimate: Estimate) -> str:
        return REPLICATED if estimate.low > 0 else NOT_REPLICATED if estimate.high < 0 else INCONCLUSIVE


def evaluate_claims(estimates: Mapping[Claim, Estimate]) -> pd.DataFrame:
    """Judge each claim by our estimate of it.

    Parameters
    ----------
    estimates : mapping of Claim to Estimate
        The claims, with our measurements.

    Returns
    -------
    DataFrame
        A row for each, with the columns of data/claims.csv.

    Examples
    --------
    >>> from l2lab.claims import Comparison, evaluate_claims
    >>> from l2lab.study.estimates import bootstrap
    >>> claims = evaluate_claims({Comparison("gain", "Fig. 1", "Gain"): bootstrap([0.9, 1.0, 1.1])})
    >>> claims.verdict.tolist()
    ['replicated']
    """
    descriptions = {claim.id: claim.says for claim in estimates if claim.says}
    columns = ["id", "source", "claim", "reported", "measured", "low", "high", "verdict", "calibration"]
    rows = [
        (c.id, c.source, c.claim, c.reported, e.value, e.low, e.high, c.decide_verdict(e), c.calibration)
        for c, e in estimates.items()
    ]
    table = pd.DataFrame(rows, columns=columns).round(4)
    table[["reported", "measured", "low", "high"]] += 0.0  # turns −0 into 0
    return table.assign(
        says=[descriptions.get(claim.id, claim.claim) for claim in estimates],
        tolerance=[round(claim.compute_tolerance(estimate), 4) for claim, estimate in estimates.items()],
        rounding=[getattr(claim, "rounding", 0.0) for claim in estimates],
    )


def format_claims(claims: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `evaluate_claims` formatted for display."""
    rows = {
        (row.says, row.claim): {
            "thesis": "above 0" if np.isnan(row.reported) else format_number(row.reported, ".3g"),
            "ours": "{} ({} to {})".format(
                *(format_number(x, ".3g") for x in (row.measured, row.low, row.high))
            ),
            "verdict": row.verdict,
        }
        for row in claims.itertuples()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["claim", "statistic"])


def _combine_verdicts(claims: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each claim, with its `calibration`, `says` and one `verdict` for all its statistics."""
    by_claim = claims.groupby(["calibration", "says"], sort=False).verdict
    return by_claim.first().where(by_claim.nunique() == 1, MIXED).reset_index()


def summarize_verdict_counts(claims: pd.DataFrame) -> str:
    """Return a sentence that counts the claims by verdict, without the calibration claims."""
    verdicts = _combine_verdicts(claims).query("not calibration").verdict
    counts = ", ".join(f"{(verdicts == verdict).sum()} *{verdict}*" for verdict in (*VERDICTS, MIXED))
    return f"The verdicts on their {len(verdicts)} claims are: {counts}."


def summarize_claims(claims: pd.DataFrame) -> str:
    """Return a Markdown table of the claims by verdict. Calibration claims are listed below it."""
    verdicts = _combine_verdicts(claims)
    tested, calibration = verdicts[~verdicts.calibration], verdicts[verdicts.calibration]
    lines = [f"| Verdict | Of {len(tested)} | The theses say |", "|---|---|---|"]
    for verdict in (*VERDICTS, MIXED):
        descriptions = tested.says[tested.verdict == verdict]
        lines.append(f"| {verdict} | {len(descriptions)} | {'<br>'.join(descriptions)} |")
    excluded = "; ".join(f"“{row.says}” ({row.verdict})" for row in calibration.itertuples())
    return "\n".join(
        [
            *lines,
            "",
            f"Not counted, because they helped to choose our interpretation of the theses: {excluded}.",
        ]
    )


def save_claims(claims: pd.DataFrame, notebook: str) -> pd.DataFrame:
    """Write claims to data/claims/<notebook>.csv in the output directory.

    Parameters
    ----------
    claims : DataFrame
        Rows of `evaluate_claims`.
    notebook : str
        The study's name.

    Returns
    -------
    DataFrame
        The claims, formatted for display.

    Examples
    --------
    >>> from l2lab.claims import Comparison, evaluate_claims, save_claims
    >>> from l2lab.study.estimates import bootstrap
    >>> claims = evaluate_claims({Comparison("gain", "Fig. 1", "Gain"): bootstrap([0.9, 1.0, 1.1])})
    >>> save_claims(claims, "example").thesis.tolist()
    ['above 0']
    """
    save_table(claims, f"claims/{notebook}")
    return format_claims(claims)
