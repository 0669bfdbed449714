"""`python -m tests.tiny_command train ...` is that command with a `vit_micro` that trains in seconds."""

import runpy
import sys

import pytest

from tests.support import shrink_micro

if __name__ == "__main__":
    shrink_micro(pytest.MonkeyPatch())
    runpy.run_module(f"kmae.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
