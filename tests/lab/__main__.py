"""python -m tests.lab up|down|sh|demo [--shape NAME] [SCRIPT]"""

import argparse
import sys

from tests.lab.host import Host
from tests.lab.shapes import SHAPES
from tests.lab.vm import Guest

parser = argparse.ArgumentParser("python -m tests.lab")
parser.add_argument("action", choices=("up", "down", "sh", "demo"))
parser.add_argument("script", nargs="?", help="for sh; standard input if left out")
parser.add_argument("--shape", choices=SHAPES, default="two-node")
args = parser.parse_intermixed_args()
guest = Host(SHAPES[args.shape])

if args.action == "up":
    guest.start()
    if guest.shape.lived_in:
        guest.prepare()
    print(f"lab: {args.shape} is up, with today's source; tests will use it")
elif args.action == "down":
    for shape in SHAPES.values():
        Guest(shape).stop()
elif args.action == "demo":
    from tests.lab.demo import demo

    demo(guest.shape)
else:
    result = guest.run(args.script or sys.stdin.read(), check=False, timeout=580)
    print(result.out)
    print(result.err, end="", file=sys.stderr)
    sys.exit(result.status)
