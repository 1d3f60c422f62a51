"""Render the templates. HTML templates escape every value, since names and labels come from the user's file."""

from functools import cache
from importlib.metadata import version

import jinja2
import numpy as np

from l2lab.advice.report.formatting import format_percent, format_quantity


def render_template(name: str, **context: object) -> str:
    return _create_environment().get_template(name).render(context)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("l2lab.advice.report"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"percent": format_percent, "number": "{:,}".format, "quantity": format_quantity}
    environment.globals |= {"np": np, "version": version("l2lab")}
    return environment
