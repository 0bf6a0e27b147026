"""Print quality, speed, latency and memory beside the peers, or any other sections."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

DEFAULT_SECTIONS = ("peers",)
SECTIONS = (
    *DEFAULT_SECTIONS,
    "posterior",
    "paper",
    "robustness",
    "words",
    "agents",
    "openings",
    "diarization",
    "interfaces",
    "live",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("corpus", type=Path, help="laid out as docs/benchmarks.md describes")
    parser.add_argument(
        "sections", nargs="*", default=DEFAULT_SECTIONS, help=f"{', '.join(SECTIONS)}; or SECTION.PART for a part"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(RTSEP_HOME=home, OPENBLAS_NUM_THREADS="1")  # before NumPy loads
        from benchmarks.corpus import Corpus

        corpus = Corpus(args.corpus.resolve(), Path(home))
        for section in args.sections:
            name, _, part_name = section.partition(".")
            for part in import_module(f"benchmarks.{name}").PARTS:
                if part_name in ("", title := part.__name__.removeprefix("measure_")):
                    print(f"\n## {name}.{title}: {part.__doc__}\n", flush=True)
                    part(corpus)


main()
