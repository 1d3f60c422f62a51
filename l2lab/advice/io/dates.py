"""Recognise and parse dates. pandas parses digits and English, and dateparser the names of months in LANGUAGES."""

import re
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from dateparser.date import DateDataParser

LANGUAGES = ["en", "de", "nl", "fr", "es", "pt", "it"]
_NUMERIC_DATE = re.compile(r"(\d{1,4}[-/. ]\d{1,2}[-/. ]\d{2,4})(\b|T).*|(19|20)\d\d[-/](0\d|1[0-2])")
_WORD_AND_YEAR = re.compile(r"(?=.{,50}$)(?=.*[^\W\d]{3}).*(\d{4}|\d\D+\d\d).*")


def is_date_column(cells: pd.Series) -> bool:
    """Whether a column has over five distinct texts, and at most a tenth of the first twenty are no dates."""
    texts = list(map(str, cells.dropna().unique()[:20])) if cells.dtype.kind not in "biuf" else []
    other_count = sum(not _is_date(text) for text in texts)
    return len(texts) > 5 and other_count <= len(texts) // 10


def parse_dates(cells: pd.Series) -> pd.Series:
    """Return timestamps, and NaT where there is none. The day comes first if a leading number exceeds 12."""
    indices, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
    texts = pd.Series(distinct).fillna("").astype(str)
    is_day_first = bool(texts.str.match(r"(1[3-9]|[23]\d)\D").any())
    is_year_first = texts.str.match(r"\d{4}")  # with dayfirst, pandas would read those as year, day, month
    dates = pd.to_datetime(texts.where(is_year_first), errors="coerce", utc=True, format="mixed").fillna(
        pd.to_datetime(
            texts.mask(is_year_first), errors="coerce", dayfirst=is_day_first, utc=True, format="mixed"
        )
    )
    unparsed = texts[dates.isna() & texts.ne("")]
    dates = dates.fillna(pd.to_datetime(unparsed.map(_parse_words), errors="coerce", utc=True))
    return dates.take(indices).set_axis(cells.index)


def is_month_name(word: str) -> bool:
    return len(word) > 2 and _parse_words(f"28 {word} 2000") is not None


def _is_date(text: str) -> bool:
    if _NUMERIC_DATE.fullmatch(text):
        return True
    return bool(_WORD_AND_YEAR.fullmatch(text)) and _parse_words(text) is not None


def _parse_words(text: str) -> datetime | None:
    """Parse a date with a day, a month and a year, or with a month and a year as its first day."""
    parser = _create_parser()
    date = parser.get_date_data(text).date_obj
    return date or (parser.get_date_data(f"1 {text}").date_obj if text[:1].isalpha() else None)


@cache
def _create_parser() -> DateDataParser:
    from dateparser.date import DateDataParser  # deferred, since most tables do not need it

    return DateDataParser(LANGUAGES, settings={"PARSERS": ["absolute-time"], "STRICT_PARSING": True})
