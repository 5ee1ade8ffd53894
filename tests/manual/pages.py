"""Takes code out of the manual's pages, and runs it."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

DOC = Path(__file__).parents[2] / "doc"
_EXITS_WITH = re.compile(r"^((?:.*\\\n)*.*?) +# exits with (\d)$", re.MULTILINE)


def blocks(page, language):
    pattern = rf"^( *)\.\. code-block:: {language}\n(?: +:.*\n)*\n((?:\1 +.*\n|\n)+)"
    found = re.findall(pattern, (DOC / f"{page}.rst").read_text(), re.MULTILINE)
    return [textwrap.dedent(body) for _, body in found]


def run(page, environment, before="", cwd=None):
    """Every `shell` block in one shell, which ends at a failure. Returns what they printed."""
    commands = "\n".join(blocks(page, "shell"))
    assert commands
    commands = _EXITS_WITH.sub(r"status=0; \1 || status=$?; test $status = \2", commands)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"{before}\nset -x\n{commands}"],
        env={"PATH": path, "PYTHONPATH": str(DOC.parent), **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
