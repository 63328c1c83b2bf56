"""Takes docs/profile.png, the manual's picture of a profile page. It needs Chromium."""

import os
import subprocess
import tempfile
from pathlib import Path

import tilerun

ROOT = Path(__file__).parent.parent

with tempfile.TemporaryDirectory() as folder:
    page = Path(folder, "profile.html")
    page.write_text(tilerun.estimate(ROOT / "config/sparse-mlp.toml").html())
    # Chromium refuses to run as root in its sandbox.
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    looks = ["--hide-scrollbars", "--window-size=1200,1000"]
    files = [f"--user-data-dir={folder}", f"--screenshot={ROOT / 'docs/profile.png'}", str(page)]
    subprocess.run(["chromium", "--headless", "--disable-background-networking", *sandbox, *looks, *files], check=True)
