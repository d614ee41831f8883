"""The skills repository. It blocks, and must stay on one thread: GitPython is not thread-safe.

Commits are built from bytes, so git never runs over a folder that a sandbox can write.
"""

import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from git import Git, GitCommandError
from git.objects.fun import tree_entries_from_data

from ..origin import Person
from ..sandbox import SkillFile
from ..sandbox.guest.shelf import LEFT_OUT, MAX_BYTES, MAX_FILES

MAIN = "refs/heads/main"
_SCRATCH = "refs/mom/scratch"
_NAME, _EMAIL = "mom", "mom@mom.invalid"
_FOLDER, _SUBMODULE = 0o40000, 0o160000

Changes = Mapping[str, str]
"""Each skill's new tree. Here and everywhere, the empty string means no such skill."""


def signature(person: Person) -> str:
    parts = person.name, f"{person.id}@users.mom.invalid"
    name, email = (" ".join(re.sub(r"[<>\x00-\x1f]", " ", part).split()) for part in parts)
    return f"{name or 'unknown'} <{email}>"


class Repository:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.git = folder, Git(folder)
        # The user's hooks, filters and signing settings have no say in what mom stores.
        settings = {
            "core.hooksPath": os.devnull,
            "core.fsmonitor": "false",
            "core.autocrlf": "false",
            "core.quotePath": "false",
            "core.fsync": "committed",
            "commit.gpgSign": "false",
            "user.name": _NAME,
            "user.email": _EMAIL,
        }
        self.git.set_persistent_git_options(c=[f"{key}={value}" for key, value in settings.items()])
        self.git.update_environment(
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_DIR=str(folder / ".git"),
            GIT_WORK_TREE=str(folder),
            GIT_LITERAL_PATHSPECS="1",
        )
        if not (folder / ".git/HEAD").exists():
            self.git.init("--initial-branch=main")
        (info := folder / ".git/info").mkdir(exist_ok=True)
        (info / "attributes").write_text(
            "* -text -filter -ident -working-tree-encoding !diff !merge\n"
        )
        (info / "exclude").write_text("\n".join([*LEFT_OUT, "*.sw?", "*~", ".#*", ""]))

    def resolve(self, name: str) -> str:
        """The object that a name such as a ref stands for, or the empty string."""
        try:
            return str(self.git.rev_parse("--verify", "--quiet", "--end-of-options", name))
        except GitCommandError:
            return ""

    def move(self, ref: str, new: str, old: str) -> None:
        """Fails if the ref is no longer at `old`."""
        self.git.update_ref(ref, new, old)

    def skills_at(self, commit: str) -> dict[str, str]:
        entries = self._entries(f"{commit}^{{tree}}")
        return {name: sha for sha, mode, name in entries if mode == _FOLDER and name[0] != "."}

    def files(self, tree: str, *, deep: bool = True, prefix: str = "") -> list[SkillFile]:
        """Without `deep`, only the Markdown files at the top."""
        found = []
        for sha, mode, name in self._entries(tree) if tree else ():
            if mode == _FOLDER:
                found += self.files(sha, prefix=f"{prefix}{name}/") if deep else []
            elif mode != _SUBMODULE and (deep or name.lower().endswith(".md")):
                found.append(SkillFile(prefix + name, mode, self.git.get_object_data(sha)[3]))
        return found

    def doubtful(self, commit: str) -> set[str]:
        """The skills that have a link, an odd name or many bytes or files, without reading any."""
        names, sizes, counts = set(), Counter[str](), Counter[str]()
        for entry in filter(None, self.git.ls_tree("-r", "-l", "-z", commit).split("\0")):
            facts, _, path = entry.partition("\t")
            name, size = path.partition("/")[0], facts.split()[3]
            sizes[name] += int(size) if size.isdigit() else 0
            counts[name] += 1
            if facts.startswith("12") or not re.fullmatch(r"[\w./ -]{1,255}", path, re.A):
                names.add(name)
        return names | {n for n in sizes if sizes[n] > MAX_BYTES or counts[n] > MAX_FILES}

    def store(self, files: Sequence[SkillFile]) -> str:
        if not files:
            return ""
        lines = (b"M %o inline %s\n%s" % (f.mode, _quoted(f.path), _data(f.data)) for f in files)
        return self.resolve(self._import([], lines, "", None) + "^{tree}")

    def commit(
        self,
        parents: Sequence[str],
        changes: Changes,
        message: str = "",
        author: Person | None = None,
        onto: str = "",
    ) -> str:
        """A commit, on no branch yet, of `changes` to `onto` or else to the first parent."""
        lines = [b'M 40000 %s ""\n' % self.resolve(f"{onto}^{{tree}}").encode()] if onto else []
        for name, tree in changes.items():
            lines.append(b"D %s\n" % _quoted(name))
            if tree:
                lines.append(b"M 40000 %s %s\n" % (tree.encode(), _quoted(name)))
        return self._import(parents, lines, message, author)

    def merge(self, name: str, base: str, ours: str, theirs: str) -> tuple[str, bool]:
        """Merge three versions of a skill. When that is not clean, the tree marks the conflicts."""
        if ours in (base, theirs):
            return theirs, True
        if theirs == base:
            return ours, True
        if not (ours and theirs):  # one side removed what the other changed
            return ours or theirs, False
        root = self.commit([], {name: base})
        sides = [self.commit([root], {name: tree}) for tree in (ours, theirs)]
        status, output, _ = self.git.merge_tree(
            "--write-tree", *sides, with_extended_output=True, with_exceptions=False
        )
        if status > 1:
            raise GitCommandError("merge-tree", status)
        return self.resolve(f"{output.split()[0]}:{name}"), status == 0

    def diff(self, old: str, new: str, *options: str) -> str:
        empty = "" if old and new else self.git.hash_object("-ttree", "-w", os.devnull)
        output = self.git.diff_tree(
            "-r", *options, old or empty, new or empty, stdout_as_string=False
        )
        return str(output.decode(errors="replace"))

    def close(self) -> None:
        self.git.clear_cache()

    def _entries(self, tree: str) -> list[tuple[str, int, str]]:
        entries = tree_entries_from_data(self.git.get_object_data(tree)[3])
        return [(sha.hex(), mode, name) for sha, mode, name in entries]

    def _import(
        self, parents: Sequence[str], lines: Iterable[bytes], message: str, author: Person | None
    ) -> str:
        now, mom = f"{int(time.time())} +0000", f"{_NAME} <{_EMAIL}>"
        by = signature(author) if author else mom
        head = f"commit {_SCRATCH}\nmark :1\nauthor {by} {now}\ncommitter {mom} {now}\n"
        with tempfile.TemporaryFile() as stream:
            stream.write(head.encode() + _data(message.replace("\0", "").encode()))
            for index, parent in enumerate(parents):
                stream.write(f"{'merge' if index else 'from'} {parent}\n".encode())
            stream.writelines([*lines, b"\nget-mark :1\n"])
            stream.seek(0)
            return str(self.git.fast_import("--quiet", "--force", istream=stream))


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda c: b"\\%03o" % c[0][0], os.fsencode(path))
