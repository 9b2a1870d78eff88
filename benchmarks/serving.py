"""`recurra serve` under a steady load of single sentences, on loopback.

    python benchmarks/serving.py MODEL SETS_DIR [--rate 1000] [--seconds 60]

MODEL is a classifier of NSMC, or its export. The load is an open loop: requests leave at random (Poisson) times
whatever the server does, each on a connection that is idle or new, and a latency counts from when the request was due.
Every answer must echo its own sentence, with the label and probability that `predict` gives for it off the clock.
The client is one more process on the same cores.
"""

import argparse
import asyncio
import gc
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

import recurra

REVIEWS = 5000  # far more than are ever under way at once


class Connection(asyncio.Protocol):
    """As little HTTP as will do: a full client would take more of the cores than the server."""

    def __init__(self, load):
        self.load, self.number, self.received = load, None, b""

    def connection_made(self, transport):
        self.transport = transport

    def send(self, number):
        self.number, self.received = number, b""
        self.transport.write(self.load.requests[number])

    def data_received(self, data):
        self.received += data
        head, gap, body = self.received.partition(b"\r\n\r\n")
        if gap and len(body) >= int(re.search(rb"content-length: (\d+)", head)[1]):
            self.load.finish(self.number, int(head[9:12]), body)
            self.number = None
            self.load.idle.append(self)

    def connection_lost(self, error):
        if self.number is None:
            self.load.idle.remove(self)
        else:
            self.load.finish(self.number, "connection lost", b"")


class Load:
    def __init__(self, port, texts, due):
        bodies = [json.dumps({"inputs": [text]}, ensure_ascii=False).encode() for text in texts]
        head = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n"
        self.requests = [head % len(body) + body for body in bodies]
        self.port, self.due, self.idle, self.connections = port, due, [], 0
        self.answers = {}  # by request: status, body and seconds

    async def run(self):
        self.start, self.done = time.perf_counter(), asyncio.Event()
        async with asyncio.TaskGroup() as connecting:
            for number, due in enumerate(self.due):
                if (early := self.start + due - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                if self.idle:
                    self.idle.pop(0).send(number)
                else:
                    connecting.create_task(self.connect_and_send(number))
        await asyncio.wait_for(self.done.wait(), 30)

    async def connect_and_send(self, number):
        self.connections += 1
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(lambda: Connection(self), "127.0.0.1", self.port)
        connection.send(number)

    def finish(self, number, status, body):
        self.answers[number] = status, body, time.perf_counter() - self.start - self.due[number]
        if len(self.answers) == len(self.requests):
            self.done.set()


def outcome(status, body, expected):
    if status != 200:
        return status
    [found] = json.loads(body)["predictions"]
    close = abs(found["label_prob"] - expected["label_prob"]) < 1e-4
    tied = expected["label_prob"] < 0.5001
    same = found["document"] == expected["document"] and (found["label_pred"] == expected["label_pred"] or tied)
    return "right" if close and same else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("sets", type=Path)
    parser.add_argument("--rate", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()

    count, random = arguments.rate * arguments.seconds, np.random.default_rng(0)
    reviews = pl.read_csv(arguments.sets / "nsmc" / "test.tsv", separator="\t", n_rows=REVIEWS)["document"].drop_nulls()
    texts = reviews.gather(np.arange(count) % len(reviews)).to_list()
    command = [sys.executable, "-m", "recurra", "serve", arguments.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            expected = cycle(recurra.load(arguments.model).predict(texts[: len(reviews)]).to_dicts())
            port = int(re.search(r"127.0.0.1:(\d+)", server.stderr.readline())[1])
            load = Load(port, texts, np.sort(random.uniform(0, arguments.seconds, count)).tolist())
            gc.disable()
            asyncio.run(load.run())
            health = json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/health"))
        finally:
            server.terminate()
            sys.stderr.write(server.stderr.read())

    statuses, bodies, seconds = zip(*(load.answers[number] for number in range(count)), strict=True)
    outcomes = Counter(map(outcome, statuses, bodies, expected))
    p50, p99, most = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
    print(f"{count:,} requests in {arguments.seconds} s over {load.connections} connections: {dict(outcomes)}")
    print(f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, longest {most:.1f} ms")
    print(f"{health['requests'] / health['batches']:.1f} requests a batch")
    sys.exit(outcomes["right"] != count)


if __name__ == "__main__":
    main()
