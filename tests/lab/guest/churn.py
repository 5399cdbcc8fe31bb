#!/usr/bin/python3
"""churn CLAIMS SEED: random claims and releases through the API. The last few stay placed."""

import http.client
import json
import random
import socket
import subprocess
import sys
from collections import Counter

NICS = ("enp65s0", "enp129s0", "enp193s0")


def api(method, name, body=None):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("/run/numapin/api.sock")
    connection.request(method, f"/v1/workloads/{name}", body and json.dumps(body))
    reply = connection.getresponse()
    assert reply.status in (200, 409), reply.read()
    return reply.status == 200


def request(dice):
    asked = {"cpus": dice.choice(["1", "2", "3", "500m"]), "memory": dice.choice(["16Mi", "300Mi"])}
    extras = [{"near": [dice.choice(NICS)]}, {"hugepages": {"2Mi": "8Mi"}}, {}]
    extras += [{"vfs": {dice.choice(NICS): 1}}, {"devices": {"bound": 1}}]
    return asked | dice.choices(extras, [6, 2, 6, 2, 1])[0]


def main(claims, seed):
    dice, placed, counts = random.Random(seed), {}, Counter()
    spare = [
        subprocess.Popen(
            ["workload", "sleep", "/run/test/"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(4)
    ]
    while counts["claims"] < claims:
        if placed and (not spare or dice.random() < 0.4):
            name = dice.choice(sorted(placed))
            counts["releases"] += api("DELETE", name)
            spare.append(placed.pop(name))
        elif api(
            "PUT", name := f"w{counts.total()}", {"request": request(dice), "pid": spare[-1].pid}
        ):
            placed[name] = spare.pop()
            counts["claims"] += 1
        else:
            counts["refusals"] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
