"""Runs `deploykit` so that a fault can land inside a step, however short that step is.

    python -P stepwise.py FOLDER STEP ARGUMENT...

Each step's label is added to FOLDER/steps as it starts; the second "audit" is "audit-2". STEP
runs as usual, but its end waits for FOLDER/struck.
"""

import sys
import time
from collections import Counter
from pathlib import Path

from deploykit.cli.program import main
from deploykit.cli.progress import Display
from deploykit.events import StepEnded, StepStarted


def report_steps(folder, target):
    show, seen = Display.emit, Counter()

    def label(name):
        return name if seen[name] == 1 else f"{name}-{seen[name]}"

    def emit(display, event):
        if isinstance(event, StepStarted):
            seen[event.name] += 1
            with (folder / "steps").open("a") as steps:
                print(label(event.name), file=steps)
        elif isinstance(event, StepEnded) and label(event.name) == target:
            while not (folder / "struck").exists():
                time.sleep(0.002)
        show(display, event)

    Display.emit = emit


if __name__ == "__main__":
    report_steps(Path(sys.argv.pop(1)), sys.argv.pop(1))
    main()
