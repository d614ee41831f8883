"""The repository's working tree, where people drop and edit skills by hand."""

import logging
import os
import shutil
from pathlib import Path

from git import GitCommandError

from ..sandbox.guest.shelf import LEFT_OUT
from .repository import MAIN, Repository

log = logging.getLogger(__name__)

_CHECKED_OUT = "refs/mom/checked-out"
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def begin(repository: Repository, starters: Path) -> None:
    """Give a repository its `main`: what it already has, or else the starter skills."""
    if repository.resolve(MAIN):
        return
    git = repository.git
    if repository.resolve("HEAD"):
        git.checkout("-b", "main")
        return
    git.symbolic_ref("HEAD", MAIN)
    fresh = [s for s in starters.iterdir() if not (repository.folder / s.name).exists()]
    for starter in fresh:
        shutil.copytree(starter, repository.folder / starter.name)
    git.add("--", *(starter.name for starter in fresh))
    git.commit("--allow-empty", "--message=Add the starter skills")


def reconcile(repository: Repository) -> None:
    """Bring the tree up to `main`, then commit what people changed in it."""
    git, inside = repository.git, repository.folder / ".git"
    on_main = (inside / "HEAD").read_text().strip() == f"ref: {MAIN}"
    if not on_main or any((inside / name).exists() for name in _UNDER_WAY):
        return
    try:
        main, shown = repository.resolve(MAIN), repository.resolve(_CHECKED_OUT)
        if shown != main:
            if shown:  # until this succeeds, a stale tree could pass for an edit
                git.update_index("-q", "--refresh", with_exceptions=False)
                git.read_tree("-m", "-u", shown, main)
            git.update_ref(_CHECKED_OUT, main)
        if git.status("--porcelain"):
            _commit_edits(repository)
    except GitCommandError as error:
        log.warning(
            "Edits in %s are not being committed (%s). Look at `git status` there.",
            repository.folder,
            " ".join(str(error.stderr).split()),
        )


def _commit_edits(repository: Repository) -> None:
    git = repository.git
    for nested in repository.folder.glob("*/.git"):
        # Once it tracks a file there, git takes a cloned skill for a folder, not a submodule.
        files = [
            e.name for e in os.scandir(nested.parent) if e.is_file() and e.name not in LEFT_OUT
        ]
        manuals = [f"{nested.parent.name}/{name}" for name in files if name.lower().endswith(".md")]
        git.update_index("--add", "--", *manuals)
    git.add("--all", "--ignore-errors", with_exceptions=False)  # one bad file holds up no other
    staged = git.diff("--cached", "--name-only", "--no-renames", "-z").split("\0")
    if names := sorted({path.partition("/")[0] for path in staged if path}):
        what = ", ".join(names) if len(names) <= 3 else f"{len(names)} skills"
        git.commit(f"--message=Edit {what} on the host")
        git.update_ref(_CHECKED_OUT, MAIN)
