"""`with_options`: carries settings, and leaves the elements alone."""

from headrace.core.cursor import PassingCursor
from headrace.core.node import OneToOne, frozen
from headrace.core.options import Options
from headrace.core.stage import Context


@frozen
class WithOptions(OneToOne):
    kind = "with_options"
    transparent = True

    given: Options

    @property
    def options(self) -> Options:
        return self.given

    def open(self, context: Context) -> PassingCursor["WithOptions"]:
        return PassingCursor(self, context)
