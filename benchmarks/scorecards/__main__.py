"""Print one scorecard. $RTSEP_SPEAKER_MODEL chooses the speaker model."""

import argparse
from functools import partial
from pathlib import Path

import rtsep
from benchmarks.corpus import print_header, print_row
from benchmarks.scorecards import call, conversation, mixture
from benchmarks.scorecards.meeting import score_meeting
from benchmarks.scorecards.streams import System

SCORECARDS = {"conversation": conversation, "call": call, "mixture": mixture}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scorecards", description=__doc__)
    parser.add_argument("corpus", type=Path, help="laid out as docs/benchmarks.md describes")
    parser.add_argument("scorecard", choices=[*SCORECARDS, "meeting"])
    parser.add_argument("conditions", nargs="*", help="by default, all")
    parser.add_argument("--voices", nargs="+", default=["dev", "field"], help="directories of the corpus (dev field)")
    parser.add_argument("--method", help="as for rtsep.separate")
    parser.add_argument("--offline", action="store_true", help="as for rtsep.separate")
    args = parser.parse_args()
    system = System(separate=partial(rtsep.separate, method=args.method, offline=args.offline))
    if args.scorecard == "meeting":
        scores = score_meeting(args.corpus / "meeting", system)
        print_header(*scores)
        print_row(*scores.values())
        return
    scorecard = SCORECARDS[args.scorecard]
    if unknown := set(args.conditions) - set(scorecard.CONDITIONS):
        parser.error(f"No condition {unknown.pop()!r}. Choose from {', '.join(scorecard.CONDITIONS)}.")
    print(f"{scorecard.__doc__}\n")
    runs = [(condition, voices) for condition in args.conditions or scorecard.CONDITIONS for voices in args.voices]
    for condition, voices in runs:
        scores = scorecard.score_condition(condition, args.corpus, sorted((args.corpus / voices).iterdir()), system)
        if (condition, voices) == runs[0]:
            print_header("", "voices", *scores)
        print_row(condition, voices, *scores.values())


main()
