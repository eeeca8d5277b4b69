"""One subject in one kind of process: what each of doctor's checks is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from wheelfix.doctor.context import MachineLinkage
from wheelfix.doctor.subjects import Subject, is_loose
from wheelfix.findings import Severity
from wheelfix.linking.environment import Image
from wheelfix.linking.loader import Dependency, Load
from wheelfix.text import listing
from wheelfix.verify.optional import severity_of_failure


class Case:
    def __init__(self, subject: Subject, whole: MachineLinkage) -> None:
        self.subject = subject
        self.whole = whole
        self.linkage = whole if subject.members is None else whole.narrowed(subject.members)
        self.loader = whole.loader
        self.system = whole.loader.system
        self.stock = whole.loader.stock

    @cached_property
    def images(self) -> list[Image]:
        """Its binaries and all that they load, unless another entry of the report has them."""
        owners = (None, self.subject.distribution)
        is_one_of_many = self.subject.kind == "environment"
        return [e for e in self.linkage.loads_of if not is_one_of_many or e.owner in owners]

    def dependencies(self) -> Iterator[tuple[Image, Load, Dependency]]:
        for image in self.images:
            for load, dependency in self.linkage.dependencies(image):
                yield image, load, dependency

    def severity(self, loads: Iterable[Load]) -> Severity:
        """A package may hold parts that it does without. A file that was asked about must load."""
        if self.subject.kind == "file" or is_loose(self.subject.distribution):
            return "error"
        return severity_of_failure(self.whole, loads)

    def name(self, image: Image) -> str:
        return image.label_from(self.subject.distribution)

    def who(self, users: Iterable[Image], verb: str) -> str:
        names = list(dict.fromkeys(map(self.name, users)))
        return f"{listing(names, 2)} {verb}{'s' if len(names) == 1 else ''}"

    def is_in_python(self, loads: Sequence[Load]) -> bool:
        return self.loader.is_in_python(loads[0].root)
