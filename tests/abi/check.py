#!/usr/bin/env python3
"""Holds an installation of the build against the ABI, headers and public names of each release in releases/."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import binary
import clients
import hygiene
import names
import trials
from prefix import ROOT, abi_version, install, run

RELEASES = Path(__file__).with_name("releases")


def describe(build, prefix, folder):
    folder.mkdir()
    binary.describe_symbols(prefix, folder)
    binary.describe_types(prefix, folder)
    names.describe(build, prefix, folder)
    clients.freeze(prefix, folder)
    return folder


def unpack(release, folder):
    folder.mkdir(parents=True)
    run("tar", "-xf", release, "-C", folder)
    return folder


def record(current):
    """The same contents always give the same bytes."""
    reproducible = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"]
    release = RELEASES / f"{'.'.join(map(str, abi_version(current)))}.tar.xz"
    run("tar", *reproducible, "-cJf", release, "-C", current, ".")
    print(f"recorded {release.relative_to(ROOT)}")


def checks_against(release, prefix, current, work):
    baseline = unpack(release, work / "baseline")
    yield binary.changed_symbols(baseline, current)
    yield binary.changed_types(baseline, current)
    yield binary.misplaced_additions(baseline, prefix)
    yield names.removals(baseline, current)
    yield clients.build_and_run(baseline, prefix, work / "gcc-backend", backend="gcc", layer="clang", host="clang")
    yield clients.build_and_run(baseline, prefix, work / "clang-backend", backend="clang", layer="gcc", host="gcc")


def checks(prefix, current, work):
    """Yields the complaints of each check."""
    yield hygiene.library_exports(prefix)
    yield hygiene.plugin_exports(prefix)
    for language in hygiene.LANGUAGES:
        yield hygiene.headers_alone(prefix, work / "alone", language)
    yield trials.wrong_verdicts(current, work / "trial")
    for release in sorted(RELEASES.iterdir()):
        yield from checks_against(release, prefix, current, work / release.name)
    newer = clients.of_next_minor(current, work / "next-minor")
    yield clients.build_and_run(newer, prefix, work / "newer", backend="gcc", layer="gcc", host="gcc")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", type=Path, default=ROOT / "build", help="a complete build (default build)")
    parser.add_argument("--record", action="store_true", help="record this build as the release of its version")
    options = parser.parse_args()
    build = options.build.resolve()
    work = build / "abi"
    shutil.rmtree(work, ignore_errors=True)
    os.environ.update(KEYWAY_CONFIG="", KEYWAY_PLUGIN_PATH="", XDG_CONFIG_HOME=str(work), XDG_CONFIG_DIRS=str(work))
    prefix = install(build, work / "root")
    current = describe(build, prefix, work / "current")
    if options.record:
        record(current)
    results = [list(complaints) for complaints in checks(prefix, current, work)]
    failures = ["\n".join(complaints) for complaints in results if complaints]
    print(*failures, f"{len(results) - len(failures)} passed, {len(failures)} failed", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\n{error.stdout}{error.stderr}")
