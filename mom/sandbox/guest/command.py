"""The `mom` command inside a sandbox: hand the arguments to the harness and print its answer."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    ask = {"argv": sys.argv[1:], "cwd": os.getcwd(), "thread": os.environ.get("MOM_THREAD", "")}
    if sys.argv[1:2] == ["run"] and not sys.stdin.isatty():
        ask["piped"] = sys.stdin.buffer.read(2**20).decode(errors="replace")
    os.chdir(os.environ["MOM_RUN"])
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect("socket")
        guest.sendall(json.dumps(ask).encode() + b"\n")
        answer = guest.makefile("rb").read() or b"\1\0mom: the request is over 1 MB\n"
    output, _, remarks = answer[1:].rpartition(b"\0")
    sys.stdout.buffer.write(output)
    sys.stdout.flush()
    sys.stderr.buffer.write(remarks)
    sys.exit(answer[0])
