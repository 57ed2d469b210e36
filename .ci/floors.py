"""Print the minimum version that pyproject.toml allows of each runtime dependency."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [
    extra_requirements
    for extra, extra_requirements in project["optional-dependencies"].items()
    if extra != "dev"
]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        if ">=" not in requirement:
            raise SystemExit(f"{requirement} has no minimum version (>=)")
        print(requirement.replace(">=", "=="))
