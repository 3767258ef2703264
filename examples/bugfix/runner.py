"""Run the current folder's tests, and print a line for each failure.

Tracebacks differ from one Python to the next, and a recording needs the same words every time.
"""

import sys
import unittest


class Brief(unittest.TestResult):
    def addFailure(self, test, error):
        super().addFailure(test, error)
        kind, lines = error[0], str(error[1]).strip().splitlines() or [""]
        # A file that cannot be imported is reported with a traceback, whose last line says why.
        why = lines[-1] if kind is ImportError else f"{kind.__name__}: {lines[0]}"
        print(f"FAILED {test.id()}: {why}")

    addError = addFailure


if __name__ == "__main__":
    result = unittest.defaultTestLoader.discover(".").run(Brief())
    print(f"{result.testsRun - len(result.failures)} passed, {len(result.failures)} failed")
    sys.exit(bool(result.failures) or not result.testsRun)
