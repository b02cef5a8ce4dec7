import platform
import subprocess
import sys

import pytest

KEPT_MEGABYTES = """
import pathlib, resource, sys
from resight import allocator

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

for name in sys.argv[2:]:
    getattr(allocator, name)()
before = resident()
block = b"x" * (int(sys.argv[1]) * 2**20)
del block
print((resident() - before) / 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
@pytest.mark.parametrize(
    ("calls", "megabytes", "kept"),
    [
        (["keep_freed_memory"], 64, 64),
        (["keep_freed_memory", "return_huge_blocks"], 64, 0),
        (["keep_freed_memory", "return_huge_blocks"], 16, 16),
        (["return_huge_blocks"], 16, 0),
    ],
)
def test_which_freed_blocks_stay_with_the_process(calls, megabytes, kept):
    output = subprocess.check_output([sys.executable, "-c", KEPT_MEGABYTES, str(megabytes), *calls])
    assert float(output) == pytest.approx(kept, abs=3)
