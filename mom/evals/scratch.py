"""The home that one run has to itself."""

import dataclasses
import hashlib
import itertools
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..config import STARTER, Config, Settings, read_text
from .cases import Case

_FILLER = """\
---
name: {verb}-{subject}-{number}
description: {verb} the {subject} records of region {number}, and print a short table.
---
Run `{verb}-{subject}-{number} --help`.
"""
_DECISIVE = "tools", "budget", "limits", "network", "sandbox", "image", "models", "providers"
_VERBS = "list export compare archive audit forecast validate chart merge rank"
_SUBJECTS = "invoice shipment incident release payroll ticket supplier server contract stock"


def settings_for(config: Config, model: str, steps: int) -> Settings:
    """The user's own, less whatever would change the model or reach the team's real things."""
    own = config.settings
    budget = replace(own.budget, steps=min(steps, own.budget.steps))
    cut_off = {"remote": "", "mcp": {}, "channels": {}, "open_ranges": []}
    return replace(own, model=model, fallback_model="", budget=budget, review=True, **cut_off)


def furnish(config: Config, home: Path, case: Case, model: str) -> Config:
    """Blocks."""
    (skills := home / "skills").mkdir(parents=True)
    home.chmod(0o700)
    (home / "AGENTS.md").write_text(read_text(config.home / "AGENTS.md"), "utf-8")
    if case.skills_from:
        without = shutil.ignore_patterns(".git")
        shutil.copytree(case.skills_from, skills, True, without, dirs_exist_ok=True)
    for name, files in (_fillers(case.other_skills) | case.skills).items():
        for relative, text in files.items():
            (path := skills / name / relative).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            path.chmod(0o755 if text.startswith("#!") else 0o644)
    env = {name: value for name, value in config.env.items() if name != "MOM_HTTP"}
    settings = settings_for(config, model, case.steps)
    return dataclasses.replace(config, home=home, env=env, settings=settings)


def fingerprint(config: Config, case: Case) -> str:
    """Changes with anything, but for the case and the model, that could change a run. Blocks."""
    settings = settings_for(config, "", case.steps)
    decisive = [getattr(settings, name) for name in _DECISIVE], read_text(config.home / "AGENTS.md")
    digest = hashlib.sha256(msgspec.json.encode(decisive))
    code = (p for p in Path(__file__).parents[1].rglob("*") if p.suffix in (".py", ".js", ".sh"))
    files = [*code, *(STARTER / "skills").glob("*/*")]
    files += Path(case.skills_from).glob("[!.]*/**/*") if case.skills_from else ()
    for path in sorted(filter(Path.is_file, files)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _fillers(count: int) -> dict[str, dict[str, str]]:
    kinds = itertools.product(range(1, 101), _VERBS.split(), _SUBJECTS.split())
    return {
        f"{verb}-{subject}-{number}": {
            "README.md": _FILLER.format(verb=verb, subject=subject, number=number)
        }
        for number, verb, subject in itertools.islice(kinds, count)
    }
