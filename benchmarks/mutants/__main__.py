"""The sanitizer beside NVIDIA's compute-sanitizer, on mutants: `python -m benchmarks.mutants`.

Needs NVRTC and Triton, and no GPU: what NVIDIA's tools report is read from record.json. A finding
is on the right line if its `.line` or `.other.line` is the mutated one, or one a tool reported.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import trio

import asyncrt

from . import record
from .corpus import FAMILIES
from .ours import Finding, findings_of
from .rules import SOUND, Mutant


class Outcome(NamedTuple):
    mutant: Mutant
    theirs: dict[str, list[int]]  # the lines, for each tool that reported anything
    ours: Finding | None

    @property
    def on_reported_line(self):
        return any(self.ours.lines.intersection(lines) for lines in self.theirs.values())

    @property
    def on_right_line(self):
        return self.on_reported_line or self.mutant.line in self.ours.lines

    def __str__(self):
        verdicts = [f"{tool} at {lines}" for tool, lines in self.theirs.items()]
        verdicts += [str(self.ours)] if self.ours else []
        return str(self.mutant) + (f"\n      {'; '.join(verdicts)}" if verdicts else "")


def print_list(title, outcomes):
    print(f"\n{title}: {len(outcomes)}")
    for each in outcomes:
        print(f"  {each}")


def print_row(title, outcomes):
    theirs = [each for each in outcomes if each.theirs]
    both = [each for each in theirs if each.ours]
    counts = (
        len(outcomes),
        len(theirs),
        len(both),
        sum(each.on_right_line for each in both),
        sum(each.on_reported_line for each in both),
        sum(bool(each.ours and not each.theirs) for each in outcomes),
        sum(not (each.ours or each.theirs) for each in outcomes),
    )
    print(f"{title:28}" + "".join(f"{count:12}" for count in counts))


def report(outcomes):
    """Gives whether the target is met."""
    sound = [each for each in outcomes if each.mutant.rule == SOUND]
    mutants = [each for each in outcomes if each.mutant.rule != SOUND]
    print_list("Found by neither", [x for x in mutants if not (x.ours or x.theirs)])
    print_list("Found only by us", [x for x in mutants if x.ours and not x.theirs])
    failures = {
        "Missed": [x for x in mutants if x.theirs and not x.ours],
        "On a wrong line": [x for x in mutants if x.theirs and x.ours and not x.on_right_line],
        f"Alarms on the {len(sound)} sound kernels": [x for x in sound if x.ours or x.theirs],
    }
    for title, failed in failures.items():
        print_list(title, failed)
    columns = "mutants", "they find", "we too", "right line", "their line", "only we", "neither"
    print(f"\n{'':28}" + "".join(f"{column:>12}" for column in columns))
    for rule in sorted({each.mutant.rule for each in mutants}):
        print_row(rule, [each for each in mutants if each.mutant.rule == rule])
    print_row("all", mutants)
    return not any(failures.values())


async def study(families, folder, verbose):
    recorded, outcomes = record.load(families), []
    print(f"Beside {recorded['tool']}, on {recorded['gpu']}")
    async with asyncrt.open_device("cpu", sanitize=True) as device:
        for family in families:
            findings = await findings_of(device, family, folder)
            for mutant, finding in zip(family, findings, strict=True):
                outcomes.append(Outcome(mutant, recorded["reports"][mutant.key], finding))
                if verbose and finding:
                    print(f"\n== {outcomes[-1]}\n{finding.error}", flush=True)
    return report(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help="only the mutants of these")
    parser.add_argument("--verbose", action="store_true", help="print each of our reports")
    parser.add_argument(
        "--record", action="store_true", help="make the record anew, with a GPU and CUDA's toolkit"
    )
    arguments = parser.parse_args()
    families = {family[0].subject.name: family for family in FAMILIES}
    if unknown := set(arguments.kernels) - families.keys():
        parser.error(f"no kernel is called {unknown.pop()}; choose from {', '.join(families)}")
    if arguments.record and arguments.kernels:
        parser.error("--record takes all of the kernels")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.record:
            return record.make(FAMILIES, Path(folder))
        chosen = [families[name] for name in arguments.kernels or families]
        if not trio.run(study, chosen, Path(folder), arguments.verbose):
            sys.exit("\nThe target is MISSED: all found, on the right line, with no false alarm.")


if __name__ == "__main__":
    main()
