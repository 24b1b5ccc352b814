"""Run from the checkout's root: python -m scripts.reliability [kills] [soak] [link] [fuzz]"""

import argparse
import json
import logging
import random
import tempfile
from pathlib import Path

from adaptd.engine.precompile import precompile
from scripts.reliability import fuzz, kills, link, soak

PARTS = {"kills": kills.run, "soak": soak.run, "link": link.run, "fuzz": fuzz.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.reliability", description="Prints figures, or fails.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all; link needs root")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--soak-seconds", type=float, default=600)
    parser.add_argument("--senders", type=int, default=8)
    parser.add_argument("--rate", type=float, default=250, help="gradients a second from each sender of the soak")
    parser.add_argument("--cuts", type=float, nargs="+", default=[0.5, 2, 5, 20], help="seconds of each cut")
    parser.add_argument("--fuzz-seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part {unknown[0]!r}; there are {', '.join(PARTS)}")
    logging.getLogger("adaptd").setLevel(logging.ERROR)
    precompile()
    for part in options.parts or PARTS:
        # /tmp is often in memory, where a save would never wait for a disk.
        with tempfile.TemporaryDirectory(prefix="adaptd-", dir="/var/tmp") as folder:
            figures = PARTS[part](Path(folder), options, random.Random(options.seed))
        print(json.dumps({part: figures}, indent=2), flush=True)


if __name__ == "__main__":
    main()
