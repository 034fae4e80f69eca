"""Installs each argument into a new environment outside the checkout, and runs the README's first example."""

import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"


def main() -> None:
    example = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[0]
    for given in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            (builder := venv.EnvBuilder(with_pip=True)).create(folder)
            python = builder.ensure_directories(folder).env_exe
            source = given if "://" in given else Path(given).resolve()
            for arguments in (
                ["-m", "pip", "install", "--quiet", source],
                ["-c", example],
                ["-m", "qdp", "info"],
            ):
                subprocess.run([python, *arguments], cwd=folder, check=True)
        print(given, "works")


if __name__ == "__main__":
    main()
