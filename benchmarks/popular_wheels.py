"""Run the static checks on popular wheels from PyPI, each alone, and count what they report.

    python benchmarks/popular_wheels.py linux|windows|macos [--folder DIR] [--details]

The names are in benchmarks/popular/. Wheels that are already in the folder are not fetched again.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name

PLATFORMS = {
    "linux": [],
    "windows": ["win_amd64"],
    "macos": ["macosx_15_0_arm64", "macosx_15_0_universal2"],
}


def fetch(name, system, folder):
    def present():
        key = canonicalize_name(name.partition("==")[0])
        wheels = sorted(folder.glob("*.whl"))
        return [wheel for wheel in wheels if canonicalize_name(wheel.name.split("-")[0]) == key]

    if not present():
        platforms = [word for tag in PLATFORMS[system] for word in ("--platform", tag)]
        download = ["download", "-q", "--no-deps", "--only-binary", ":all:", "-d", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, *platforms, name], check=False)
    return present()[-1:]


def verify(wheel):
    command = [sys.executable, "-m", "wheelfix", "verify", "--no-smoke", "--json", wheel]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    if "error" in report:
        sys.exit(f"{wheel.name}: {report['error']['message']}")
    return report["results"][0]["findings"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("system", choices=PLATFORMS)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--details", action="store_true", help="print the warnings too")
    arguments = parser.parse_args()
    folder = arguments.folder or Path(tempfile.gettempdir(), "popular-wheels", arguments.system)
    lines = (Path(__file__).parent / "popular" / f"{arguments.system}.txt").read_text().splitlines()
    names = [name for line in lines for name in line.partition("#")[0].split()]

    counts = []
    for wheel in (wheel for name in names for wheel in fetch(name, arguments.system, folder)):
        findings = verify(wheel)
        errors = [each for each in findings if each["severity"] == "error"]
        warnings = [each for each in findings if each["severity"] == "warning"]
        counts.append((len(errors), len(warnings)))
        print(f"{len(errors):2} errors {len(warnings):2} warnings  {wheel.name}", flush=True)
        for each in errors + warnings * arguments.details:
            print(f"    {each['severity']}[{each['code']}]: {each['message']}")
    errors, warnings = zip(*counts, strict=True)
    print(
        f"{len(counts)} of {len(names)} wheels: {sum(errors)} errors in "
        f"{sum(map(bool, errors))} wheels, {sum(warnings)} warnings, "
        f"a median of {statistics.median(warnings):g} warnings a wheel"
    )


if __name__ == "__main__":
    main()
