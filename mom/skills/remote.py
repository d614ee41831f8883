"""Keep `main`, and only `main`, in step with a remote. Nothing is ever forced."""

import logging
from pathlib import Path

from git import Git, GitCommandError

from .repository import MAIN, Repository

log = logging.getLogger(__name__)

_FETCHED = "refs/mom/remote"
_PATIENCE = 60


class Remote:
    """Has a git of its own, with the user's credentials, so a slow remote holds up nothing."""

    def __init__(self, folder: Path, url: str) -> None:
        self._url, self._git = url, Git(folder)
        self._git.update_environment(GIT_TERMINAL_PROMPT="0")
        self._trouble = ""

    def fetch(self) -> str:
        try:
            refspec = f"+{MAIN}:{_FETCHED}"
            self._git.fetch("--no-tags", "--", self._url, refspec, kill_after_timeout=_PATIENCE)
        except GitCommandError:
            return ""  # it may be empty; if it is down, pushing says so
        return str(self._git.rev_parse(_FETCHED))

    def fast_forward(self, repository: Repository, fetched: str) -> None:
        if not (main := repository.resolve(MAIN)):
            repository.git.checkout("-B", "main", fetched)
        elif repository.git.merge_base(main, fetched, with_exceptions=False) == main:
            repository.move(MAIN, fetched, main)

    def push(self) -> None:
        try:
            options = ("--no-follow-tags", "--", self._url, f"{MAIN}:{MAIN}")
            self._git.push(*options, kill_after_timeout=_PATIENCE)
            self._trouble = ""
        except GitCommandError as error:
            trouble = "has diverged: merge it by hand" if "rejected" in error.stderr else "is down"
            if trouble != self._trouble:
                log.warning("The skills remote %s. Nothing is lost, and mom keeps trying.", trouble)
            self._trouble = trouble
