"""Execute several notebooks at a time, and show the overall progress."""

import shutil
import time
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from jupyter_client.manager import KernelManager
from tqdm import tqdm

from l2lab.parallel import BAR_FORMAT
from scripts import notebooks

DURATIONS = tomllib.loads(Path(__file__).with_name("durations.toml").read_text("utf-8"))
DEFAULT_SECONDS = 60  # for a notebook that durations.toml does not list
POLL_SECONDS = 0.25


def get_duration(path: Path) -> float:
    return DURATIONS.get(path.stem, DEFAULT_SECONDS)


def estimate_progress(
    paths: Sequence[Path], finished: Sequence[Path], elapsed: Mapping[Path, float]
) -> float:
    """Return the completed fraction. A running notebook counts by its `elapsed` seconds, up to 95% of its duration."""
    running = [min(seconds, 0.95 * get_duration(path)) for path, seconds in elapsed.items()]
    return (sum(map(get_duration, finished)) + sum(running)) / sum(map(get_duration, paths))


def execute_notebooks(
    paths: Sequence[Path],
    staging_directory: Path,
    overrides: Mapping[str, object],
    environment: Mapping[str, str],
) -> None:
    """Execute `paths` into `staging_directory`. The first error, or an interrupt, kills the running kernels.

    A notebook that calls `load_table` starts after all notebooks before it in `paths`, and reads their new tables.
    """
    readers = [path for path in paths if "load_table(" in path.read_text("utf-8")]
    pending = sorted(paths, key=get_duration, reverse=True)
    running: dict[Future[None], tuple[Path, KernelManager, float]] = {}
    finished: list[Path] = []

    def execute(path: Path, kernel: KernelManager) -> None:
        with notebooks.create_staging_directory() as directory:  # its own, which shows what it has written
            variables = {**environment, "L2LAB_INPUT": str(staging_directory)}
            notebooks.execute_notebook(path, directory, overrides, variables, kernel)
            shutil.copytree(directory, staging_directory, dirs_exist_ok=True)

    with (
        ThreadPoolExecutor() as executor,
        tqdm(total=1, bar_format=BAR_FORMAT, disable=None, smoothing=0) as bar,
    ):
        build_start = time.monotonic()
        try:
            while pending or running:
                ready = [
                    p for p in pending if p not in readers or set(paths[: paths.index(p)]) <= set(finished)
                ]
                for path in ready[: notebooks.CONCURRENT_NOTEBOOKS - len(running)]:
                    pending.remove(path)
                    kernel = notebooks.create_kernel()
                    running[executor.submit(execute, path, kernel)] = path, kernel, time.monotonic()
                done, now = wait(running, POLL_SECONDS, FIRST_EXCEPTION).done, time.monotonic()
                lines = []
                for future in done:
                    path, _, start = running.pop(future)
                    future.result()
                    finished.append(path)
                    lines.append(f"{path.stem:<28}{now - start:5.0f} s")
                elapsed = {path: now - start for path, _, start in running.values()}
                bar.n = estimate_progress(paths, finished, elapsed)
                bar.refresh()
                if bar.disable:  # a log gets the progress with each finished notebook
                    status = tqdm.format_meter(bar.n, 1, now - build_start, bar_format=BAR_FORMAT, ncols=45)
                    lines = [f"{line}  {status}" for line in lines]
                for line in lines:
                    bar.write(line)
        finally:
            while not all(future.done() for future in running):  # a kernel may still be starting
                for _, kernel, _ in running.values():
                    with suppress(AttributeError):  # it has no process before its start and after its end
                        kernel.provisioner.process.kill()  # type: ignore[union-attr]
                wait(running, POLL_SECONDS)
