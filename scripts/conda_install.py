"""Installs conda-forge's packages into a folder with py-rattler, so that set-up needs only pip."""

import argparse
import asyncio
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, cache: Path, specs: list[str], with_dependencies: bool) -> None:
    gateway = Gateway(cache_dir=cache / "repodata")
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    if not with_dependencies:
        names = {spec.split("=")[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await install(records, prefix, cache_dir=cache / "packages", execute_link_scripts=False, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("specs", nargs="+", metavar="NAME[=VERSION]")
    args = parser.parse_args()
    asyncio.run(create(args.prefix, args.cache, args.specs, not args.no_deps))


if __name__ == "__main__":
    main()
