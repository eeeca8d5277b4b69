"""Whether a binary that cannot load will hit a user, or is a part that the package does without."""

from __future__ import annotations

from collections.abc import Iterable

from wheelfix.findings import Severity
from wheelfix.linking.linkage import Linkage
from wheelfix.linking.loader import Load


def severity_of_failure(linkage: Linkage, loads: Iterable[Load]) -> Severity:
    return "error"
