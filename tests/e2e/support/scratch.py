"""Scratch folders that are removed whatever a test left in them."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.harness import IS_ROOT


@contextmanager
def scratch_folder():
    path = Path(tempfile.mkdtemp(prefix="cordon-test-")).resolve()
    try:
        yield path
    finally:
        # The shell's tools cope with any depth and any mode.
        if IS_ROOT:
            for images in [*path.glob("*/images"), *path.glob("*/parts")]:
                subprocess.run(["chattr", "-Rf", "-i", images], check=False)
        subprocess.run(["chmod", "-R", "u+rwX", path], check=False)
        subprocess.run(["rm", "-rf", path], check=True)


@contextmanager
def copy_of(programs):
    """cordon, in a place that the ordinary user can reach."""
    with scratch_folder() as folder:
        folder.chmod(0o755)
        for built in programs:
            if built.is_file():
                Path(shutil.copy(built, folder)).chmod(0o755)
        yield folder / "cordon"
