"""Every timing, in one command. Arguments, such as --peers, go to the throughput benchmark."""

import subprocess
import sys

from benchmarks.common import ROOT

TIMINGS = ("overhead", "scaling", "reading", "reports", "against", "loop_overhead", "throughput")


def main():
    # Each in its own process: a child's peak memory starts from that of its parent.
    for name in TIMINGS:
        arguments = {"throughput": sys.argv[1:], "against": ["--runs=0"]}.get(name, [])
        command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
        subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
