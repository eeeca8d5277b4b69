"""Repair extensions on real system libraries with both tools, and compare what comes out.

    python benchmarks/against_auditwheel.py

Each result is imported in a mount namespace in which the system's copy of every vendored
library is hidden. `cases.LIBRARIES` names the Debian packages that this needs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cases

from tests.support.wheels import members, unpack
from wheelfix.platforms.linux.policy import parse_tag

CHECK = "import sys; sys.path[:0] = sys.argv[1:]; from demo import ext; assert ext.call() == 1"
HIDE = (
    'while [ "$1" != -- ]; do mount --bind /dev/null "$1" || exit 99; shift; done; shift; exec "$@"'
)


def originals(wheel):
    shown = subprocess.run([cases.tool("wheelfix"), "show", "--json", wheel], capture_output=True)
    binaries = json.loads(shown.stdout)["results"][0]["binaries"]
    return [each["copied_from"] for each in binaries if each["copied_from"]]


def imports_without(hidden, wheel, folder):
    python = [sys.executable, "-I", "-S", "-c", CHECK, unpack(wheel, folder)]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh", *hidden, "--"]
    status = subprocess.run([*command, *python], capture_output=True).returncode
    assert status != 99, "cannot hide files in a mount namespace"
    return not status


def repair(program, wheel, folder):
    env = {**os.environ, "PATH": f"{cases.tool('')}{os.pathsep}{os.environ['PATH']}"}
    command = [cases.tool(program), "repair", wheel, "-w", folder / program]
    subprocess.run(command, check=True, capture_output=True, env=env)
    (repaired,) = (folder / program).iterdir()
    tags = repaired.stem.split("-")[-1].split(".")
    count = sum(name.startswith("demo.libs/") for name in members(repaired))
    return min(parse_tag(tag).version for tag in tags), count, repaired


def main():
    print("| Extension on | auditwheel | wheelfix | Libraries | Size ratio | Imports alone |")
    print("|---|---|---|---|---|---|")
    failures = 0
    for name in cases.LIBRARIES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            wheel = cases.wheel_on([name], folder)
            hidden = originals(wheel)
            assert not imports_without(hidden, wheel, folder / "unrepaired")
            their_tag, their_count, theirs = repair("auditwheel", wheel, folder)
            our_tag, our_count, ours = repair("wheelfix", wheel, folder)
            works = imports_without(hidden, ours, folder / "site")
            failures += our_tag > their_tag or not works
            print(
                f"| {name} | 2_{their_tag[1]} | 2_{our_tag[1]} | {their_count}, {our_count} "
                f"| {ours.stat().st_size / theirs.stat().st_size:.3f} "
                f"| {'yes' if works else 'NO'} |",
                flush=True,
            )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
