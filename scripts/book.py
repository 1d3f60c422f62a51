"""`make book`: build the static site from the committed notebooks and pages. No notebook is executed."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def build_book(source_directory: Path, output_directory: Path) -> bool:
    """Build the site and return True. Any warning, such as a broken link, returns False and keeps the earlier site."""
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # An incremental build would miss a broken link on a page that has not changed.
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as directory:
        site, doctrees = Path(directory, "site"), Path(directory, "doctrees")
        options = ["--quiet", "--fail-on-warning", "--conf-dir=book", f"--doctree-dir={doctrees}"]
        if subprocess.run(
            [sys.executable, "-m", "sphinx", *options, ".", site], cwd=source_directory
        ).returncode:
            return False
        shutil.rmtree(output_directory, ignore_errors=True)
        site.replace(output_directory)
    return True


def main() -> None:
    if not build_book(ROOT, ROOT / "build" / "book"):
        sys.exit("Error: the book was not built; see the messages above.")
    print("The book is in build/book: open build/book/index.html")


if __name__ == "__main__":
    main()
