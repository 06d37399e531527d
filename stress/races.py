"""The other commands, arranged for ThreadSanitizer, which sees one process. See .ci/sanitize."""

import dataclasses
import os

from asyncrt._services.lifecycle import Lifecycle

from . import faults, mixed, reopen
from .common import Trial, main

OPERATIONS_PER_RECOVERY = 2000


async def run(trial: Trial) -> None:
    def in_this_process(**options: object) -> object:
        opener = trial.open_device(**options)
        opener._make_lifecycle = lambda options, loop: Lifecycle(
            dataclasses.replace(options, isolated=False), loop
        )
        return opener

    # A child engine's threads are ordered through the program, where its sanitizer cannot see.
    os.environ["TSAN_OPTIONS"] = "report_bugs=0 handle_segv=0 handle_sigbus=0 handle_sigfpe=0"
    few = trial.count // OPERATIONS_PER_RECOVERY + 1
    for command, open_device, count in (
        (mixed, in_this_process, trial.count),
        (reopen, in_this_process, few),
        (faults, trial.open_device, few),
    ):
        await command.run(part := Trial(open_device, trial.chance.randrange(1000), count))
        trial.tally += part.tally
    trial.goes_on(trial.count)


if __name__ == "__main__":
    main(run, __doc__, 30_000)
