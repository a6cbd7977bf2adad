"""The warm command's own process, which hands its arguments and streams to a fork and waits."""

import marshal
import os
import signal
import socket
import sys

address, *arguments = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(address)
    socket.send_fds(connection, [b"."], [0, 1, 2])
    connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
    answers = connection.makefile()
    if not (fork := int(answers.readline())):
        os.execv(sys.executable, [sys.executable, "-P", "-m", "shardmill", *arguments])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(fork, number))
    code = int(answers.readline())
# As a shell reports a death by a signal.
sys.exit(code if code >= 0 else 128 - code)
