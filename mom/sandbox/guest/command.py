"""The `mom` command inside a sandbox: hand the arguments to the harness and print its answer."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    ask = {"argv": sys.argv[1:], "cwd": os.getcwd(), "thread": os.environ.get("MOM_THREAD", "")}
    os.chdir(os.environ["MOM_RUN"])
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect("socket")
        guest.sendall(json.dumps(ask).encode() + b"\n")
        answer = guest.makefile("rb").read() or b"\1mom: the request is over 1 MB\n"
    (sys.stderr if answer[0] else sys.stdout).buffer.write(answer[1:])
    sys.exit(answer[0])
