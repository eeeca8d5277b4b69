import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

MAY_SKIP = ("gpu", "other_os")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With TESTS_NEED_TOOLS set, a missing tool is a failure, so CI cannot pass by skipping."""
    report = yield
    excused = any(item.get_closest_marker(marker) for marker in MAY_SKIP)
    if report.skipped and os.environ.get("TESTS_NEED_TOOLS") and not excused:
        report.outcome = "failed"
        report.longrepr = f"This test may not skip here: {report.longrepr}"
    return report
