#!/usr/bin/env python3
"""Holds the manual against an installation of build/: runs its examples, and checks its links, names and paths."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import examples
import references
from pages import ROOT, all_pages, name_of

BUILD = ROOT / "build"
WORK = BUILD / "manual"


def install():
    shutil.rmtree(WORK, ignore_errors=True)
    subprocess.run(["meson", "install", "-C", BUILD, "--quiet", "--no-rebuild", "--destdir", WORK / "root"], check=True)
    return next(WORK.glob("root/**/bin/keyway")).parents[1]


def use_only(prefix):
    os.environ.update(
        PATH=f"{prefix}/bin:{os.environ['PATH']}",
        PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig",
        PYTHONPATH=f"{BUILD}/tools/python",
        KEYWAY_CONFIG="",
        KEYWAY_PLUGIN_PATH="",
        XDG_CONFIG_HOME=str(WORK),
        XDG_CONFIG_DIRS=str(WORK),
        XDG_CACHE_HOME=f"{BUILD}/tests/cache",
        # Open MPI would refuse a CI machine that runs as root, or has one core.
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_rmaps_base_oversubscribe="1",
        PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
    )


def checks(pages, prefix, may_download):
    """Yields the complaints of each check."""
    yield references.pages_cited_by_code()
    yield references.examples_left_out()
    yield references.faults_of_man_page(prefix)
    known_names = references.public_names(prefix)
    available = examples.facilities() | {"download": may_download}
    for page in pages:
        yield references.broken_links(page)
        yield references.missing_paths(page)
        yield references.unknown_names(page, known_names)
        yield from examples.run_page(page, available, prefix / "share/keyway/examples", WORK / name_of(page))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="only these pages")
    parser.add_argument("--download", action="store_true", help="also run the blocks that download something")
    options = parser.parse_args()

    prefix = install()
    use_only(prefix)
    passed = failed = 0
    for check in checks([page.resolve() for page in options.pages] or all_pages(), prefix, options.download):
        complaints = list(check)
        for complaint in complaints:
            print(f"FAIL  {complaint}", flush=True)
        passed += not complaints
        failed += bool(complaints)
    print(f"{passed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
