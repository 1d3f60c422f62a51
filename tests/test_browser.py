"""The explorer in real JupyterLab. Every step waits for a state."""

import base64
import io
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from matplotlib.image import imread
from nbformat.sign import NotebookNotary

from l2lab.explorer import widget
from scripts import notebooks
from tests.chromium import SCREENSHOT_DIRECTORY, TIMEOUT_SECONDS, launch_chromium

pytestmark = pytest.mark.browser
READ_PIXELS_SCRIPT = """image => {
    if (!image.complete || !image.naturalWidth) return null;
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


def wait_until(condition, description):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.1)
    return result


def get_server_url(directory):
    """Return the server's URL, or None. Jupyter writes its address to a file before it opens the port."""
    try:
        info = json.loads(next(directory.rglob("jpserver-*.json")).read_text())
        socket.create_connection(("127.0.0.1", info["port"])).close()
    except StopIteration, json.JSONDecodeError, ConnectionRefusedError:
        return None
    return info["url"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the notebooks and the docs."""
    directory = tmp_path_factory.mktemp("project")
    for name in "notebooks", "docs":
        shutil.copytree(notebooks.ROOT / name, directory / name)
    return directory


@pytest.fixture(scope="module")
def server(project):
    """Serve the project on loopback, with isolated settings and no network requests. Yield the URL and the token."""
    directory_variables = [
        "JUPYTER_RUNTIME_DIR",
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
    ]
    environment = (
        os.environ
        | notebooks.build_environment(project)
        | {name: str(project / ".lab" / name) for name in directory_variables}
    )
    environment |= {"L2LAB_HEADLESS": "", "JUPYTER_TOKEN": (token := secrets.token_hex())}
    for name in "JUPYTER_PATH", "JUPYTER_CONFIG_PATH":  # as in `make lab`
        environment[name] = str(notebooks.ROOT / "scripts" / "jupyter")
    settings = project / ".lab" / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)  # the news prompt would cover the explorer
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=project, env=environment
    ) as process:
        try:
            yield wait_until(lambda: get_server_url(project), "JupyterLab to start"), token
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser_context():
    """One context for all tests, so that JupyterLab's scripts are fetched and compiled once."""
    with launch_chromium() as browser:
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context


@pytest.fixture
def open_notebook(project, server, browser_context, request):
    """Return a function that opens a new copy of a notebook, in a workspace of its own."""
    (url, token), page, name = server, browser_context.new_page(), request.node.name

    def open_copy(file_name):
        path = shutil.copy(project / "notebooks" / file_name, project / "notebooks" / f"{name}.ipynb")
        page.goto(f"{url}lab/workspaces/{name}/tree/notebooks/{path.name}?token={token}")
        return NotebookPage(page, path)

    yield open_copy
    page.screenshot(path=SCREENSHOT_DIRECTORY / f"{name}.png")
    stderr_count = page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()
    page.close()
    for session in browser_context.request.get(f"{url}api/sessions?token={token}").json():
        browser_context.request.delete(f"{url}api/sessions/{session['id']}?token={token}")
    assert stderr_count == 0


class NotebookPage:
    """A page object for a notebook, and for the explorer in it."""

    def __init__(self, page, path):
        from playwright.sync_api import expect

        self.page, self.path, self.expect, self.explorer = page, path, expect, page.locator(".l2lab-explorer")
        self.image = self.explorer.locator("img")
        self.status = self.explorer.locator(".widget-html:not(.l2lab-caption)")

    def wait_for_kernel(self):
        # The toolbar's indicator says "idle" even before there is a kernel.
        self.expect(self.page.locator("#jp-main-statusbar")).to_contain_text("Python 3 | Idle")

    def run_menu_command(self, menu, command):
        self.wait_for_kernel()
        self.page.get_by_role("menuitem", name=menu, exact=True).click()
        self.page.locator(f".lm-Menu-item[data-command='{command}']").click()

    def find_slider(self, label):
        return self.explorer.locator(".l2lab-slider", has=self.page.get_by_text(label, exact=True))

    def press_slider_keys(self, label, *keys):
        for key in keys:
            self.find_slider(label).locator(".noUi-handle").press(key)

    def expect_status(self, text, is_current=True):
        self.expect(self.status).to_contain_text(text)
        self.expect(self.image).to_have_css("opacity", "1" if is_current else "0.2")

    def wait_for_image(self, previous=None):
        """Return the plot's pixels, once the browser has decoded an image that differs from `previous`."""
        return wait_until(
            lambda: (pixels := self.image.evaluate(READ_PIXELS_SCRIPT)) != previous and pixels,
            "the plot to change",
        )


@pytest.fixture
def explorer_page(open_notebook):
    explorer_page = open_notebook("16-explorer.ipynb")
    explorer_page.run_menu_command("Run", "runmenu:run-all")
    explorer_page.expect_status("At λ = 0 ")
    return explorer_page


def measure_weight_spread(data_url):
    """Return the fraction of the height of the weights' panel that has dots."""
    image = imread(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
    return (image[25:164, 460:605, :3].max(axis=2) < 0.6).any(axis=1).mean()


def test_run_all_displays_working_controls(explorer_page):
    page, expect = explorer_page.page, explorer_page.expect
    expect(explorer_page.explorer).to_be_in_viewport(ratio=0.99)
    first = explorer_page.wait_for_image()
    explorer_page.press_slider_keys("λ", *["ArrowRight"] * 3)
    explorer_page.expect_status("At λ = 0.0004 ")
    redrawn, height = (
        explorer_page.wait_for_image(previous=first),
        explorer_page.explorer.bounding_box()["height"],
    )

    slider = explorer_page.find_slider("hidden units")
    readout = slider.locator("> .widget-label")
    readout.click()
    page.keyboard.type("50\t")
    expect(readout).to_have_text("20")
    assert explorer_page.explorer.locator("[contenteditable=true]:visible").count() == 0
    explorer_page.press_slider_keys("hidden units", "ArrowLeft")
    expect(readout).to_have_text("10")
    explorer_page.press_slider_keys("hidden units", "ArrowRight")

    page.get_by_label("posterior").check()
    explorer_page.expect_status("The posterior predictive gives")
    explorer_page.wait_for_image(previous=redrawn)
    explorer_page.explorer.screenshot(path=SCREENSHOT_DIRECTORY / "explorer.png")
    page.get_by_label("λ per layer").check()
    expect(page.get_by_text("λ, layer 2", exact=True).last).to_be_visible()
    page.get_by_label("regularizer").select_option("dropout")
    explorer_page.expect_status("At λ = 0.1 ")
    assert explorer_page.explorer.bounding_box()["height"] == height

    for label in "posterior", "λ per layer":
        page.get_by_label(label).uncheck()
    page.get_by_label("activation").select_option("relu")
    explorer_page.press_slider_keys("layers", "ArrowRight")
    expect(page.locator(".l2lab-caption")).to_contain_text("2 × 20 relu units, dropout, 5000 epochs")
    wait_until(lambda: "relu" in page.locator(".l2lab-snapshot").text_content(), "the picture")
    assert measure_weight_spread(explorer_page.wait_for_image()) > 0.4
    explorer_page.press_slider_keys("λ", "End", "ArrowLeft", "ArrowLeft")
    explorer_page.expect_status("At λ = 0.95 the validation loss is unknown (training diverged)")


def test_invalid_value_and_cancellation_update_status(explorer_page):
    page, seed = explorer_page.page, explorer_page.page.get_by_label("seed")
    seed.press("ArrowDown")
    explorer_page.expect_status("seed must be an integer of at least 0, not -1", is_current=False)
    for label in "samples, N", "hidden units", "layers":  # with the posterior, this trains for many minutes
        explorer_page.press_slider_keys(label, "End")
    page.get_by_label("posterior").check()
    explorer_page.expect_status("seed must be", is_current=False)

    seed.press("ArrowUp")
    cancel, stop = page.get_by_role("button", name="Cancel"), "[data-command='notebook:interrupt-kernel']"
    explorer_page.expect_status(re.compile(r"\d:\d\d left"), is_current=False)
    cancel.click()
    explorer_page.expect_status("Cancelled", is_current=False)
    explorer_page.press_slider_keys("λ", "End")
    explorer_page.expect(explorer_page.find_slider("λ").locator("> .widget-label")).to_have_text("4.0")
    page.get_by_role("button", name="Train").click()
    explorer_page.expect_status(re.compile(r"\d:\d\d left"), is_current=False)
    page.locator(stop).first.click()
    explorer_page.expect_status("Cancelled", is_current=False)

    for label in "samples, N", "hidden units", "layers":
        explorer_page.press_slider_keys(label, "Home")
    explorer_page.expect_status("The posterior predictive gives")


def test_latest_picture_survives_reload_and_kernel_restart(explorer_page):
    page, expect = explorer_page.page, explorer_page.expect
    snapshot, caption = page.locator(".l2lab-snapshot"), page.locator(".l2lab-caption")
    explorer_page.press_slider_keys("λ", "End")
    expect(snapshot).to_contain_text("At λ = 4 ")
    expect(snapshot).to_be_hidden()
    expect(caption).to_be_hidden()
    explorer_page.run_menu_command("File", "docmanager:save")
    wait_until(lambda: "At λ = 4 " in explorer_page.path.read_text("utf-8"), "the file")

    page.reload()  # from now on the kernel's updates reach the widget, but not the snapshot
    saved = explorer_page.wait_for_image()
    page.get_by_label("data", exact=True).select_option("sine")
    expect(caption).to_contain_text("Settings: sine")
    latest = explorer_page.wait_for_image(previous=saved)
    explorer_page.run_menu_command("File", "docmanager:save")
    wait_until(lambda: "Settings: sine" in explorer_page.path.read_text("utf-8"), "the file")
    explorer_page.run_menu_command("Kernel", "kernelmenu:restart")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(caption).to_be_visible()
    expect(explorer_page.image).to_be_visible()
    assert explorer_page.wait_for_image() == latest
    expect(snapshot).to_be_hidden()
    expect(explorer_page.find_slider("λ")).to_be_hidden()
    explorer_page.explorer.screenshot(path=SCREENSHOT_DIRECTORY / "explorer-without-kernel.png")

    page.reload()  # the kernel has no widget now, so JupyterLab restores it from the file
    expect(caption).to_be_visible()
    expect(caption).to_contain_text("Settings: sine")
    assert explorer_page.wait_for_image() == latest
    expect(snapshot).to_be_hidden()
    expect(explorer_page.find_slider("λ")).to_be_hidden()

    caption.click()
    explorer_page.run_menu_command("Run", "runmenu:run")  # this cell alone
    explorer_page.expect_status("At λ = 0 ")


def test_snapshot_replaces_widget_without_saved_state(open_notebook, project):
    """A JupyterLab that `make lab` did not start saves only a reference to the widget."""
    widget_view = {"application/vnd.jupyter.widget-view+json": {"model_id": "missing", "version_major": 2}}
    snapshot = {"text/html": widget.STYLE_HTML + widget.SNAPSHOT_HTML.format("Settings: circles", "")}
    outputs = [nbformat.v4.new_output("display_data", data) for data in (widget_view, snapshot)]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell("explore()", outputs=outputs)], metadata=notebooks.METADATA
    )
    with NotebookNotary(data_dir=str(project / ".lab" / "JUPYTER_DATA_DIR")) as notary:
        notary.sign(notebook)  # as a save does
    nbformat.write(notebook, project / "notebooks" / "saved.ipynb")
    notebook_page = open_notebook("saved.ipynb")
    error = notebook_page.page.get_by_text("model not found")
    notebook_page.expect(error).to_be_attached()
    notebook_page.expect(error).to_be_hidden()
    notebook_page.expect(notebook_page.page.get_by_text("Settings: circles")).to_be_visible()


def test_opened_notebook_is_unchanged_and_links_to_section(open_notebook):
    notebook = open_notebook("exercises-1-replication.ipynb")
    notebook.wait_for_kernel()
    notebook.expect(notebook.page.locator(".jp-InputPlaceholder").first).to_be_visible()  # a folded solution
    notebook.page.get_by_role("link", name="the verdicts' rules").click()
    notebook.expect(notebook.page.get_by_role("heading", name="Verdicts")).to_be_in_viewport()
    assert notebook.page.locator(".lm-TabBar-tab.jp-mod-dirty").count() == 0
