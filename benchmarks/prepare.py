"""Turn public research data sets into the ordinary files that the benchmarks read.

    python benchmarks/prepare.py DATA_DIR OUT_DIR [SET ...]

DATA_DIR holds the files below, each compressed with xz (`.xz` is left off their names here). OUT_DIR gets one folder a
set, with `train`, `test` and, where the set has one, `valid`. Check each source's licence before passing its data on.
"""

import argparse
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import sets

FAMILIES = [import_module(f"sets.{found.name}") for found in iter_modules(sets.__path__) if found.name != "files"]
SETS = {name: entry for family in FAMILIES for name, entry in family.SETS.items()}


def main() -> None:
    sources = "\n".join([__doc__, *(family.__doc__ for family in FAMILIES)])
    parser = argparse.ArgumentParser(description=sources, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("sets", nargs="*", help=f"default: all of {', '.join(SETS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(SETS):
        parser.error(f"unknown sets: {', '.join(sorted(unknown))}")
    for name in arguments.sets or SETS:
        folder, prepare = SETS[name]
        out = arguments.out_dir / name
        out.mkdir(parents=True, exist_ok=True)
        prepare(arguments.data_dir / folder, out)
        print(out, *sorted(path.name for path in out.iterdir()))


if __name__ == "__main__":
    main()
