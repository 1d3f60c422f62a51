"""The kernel of `make lab`, which scripts/jupyter registers."""

from ipykernel.ipkernel import IPythonKernel


class ProjectKernel(IPythonKernel):
    """Reports the `language_info` that the committed notebooks have, which omits the Python version.

    JupyterLab copies it into every notebook that it opens, and marks the notebook as changed if it differs.
    """

    language_info = {"name": "python"}  # noqa: RUF012 (the base class declares it)
