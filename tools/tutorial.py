"""Runs the tutorial, and keeps the pictures that it makes."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main() -> None:
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.DOTALL))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec(code, {})
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "charts" / f"tutorial-{picture.name}")


if __name__ == "__main__":
    main()
