"""The inner datasets of an interleave: how each is made, buffered, saved and made again."""

from collections.abc import Callable, Collection
from time import perf_counter
from typing import Any, NamedTuple

from headrace.core.chunks import END, Chunk, Failure, Marker
from headrace.core.errors import Cancelled, Error, FailedPreconditionError
from headrace.core.fingerprint import digest, fingerprint
from headrace.core.node import Calling, Node, OneToOne, frozen
from headrace.core.ownership import clone
from headrace.core.scope import Scope
from headrace.core.stage import Context, Stage, State
from headrace.formats.remote.urls import holds_credentials, is_concealed
from headrace.ops.listed import Listed, can_be_listed
from headrace.ops.outcomes import from_outcomes
from headrace.ops.random_order import refuse_unseeded_order
from headrace.runtime.background import BackgroundCursor
from headrace.runtime.readahead import ReadAhead
from headrace.runtime.team import Team


class Lane(NamedTuple):
    """One open inner dataset."""

    stage: Stage | Listed
    plan: Node
    """As the user's function made it, before any rewrite."""

    position: int
    element: tuple[Any, ...]
    """The input that it was made from, or nothing if that can be fetched again by `position`."""

    def prepare(self) -> None:
        if isinstance(self.stage, Stage):
            self.stage.cursor.prepare()


@frozen
class _Buffered(Calling, OneToOne):
    """Runs an inner dataset ahead, on threads that it shares with the other ones."""

    kind = "interleave buffer"
    transparent = True
    internal = True

    team: Team

    def open(self, context: Context) -> "_BufferedCursor":
        return _BufferedCursor(self, context)


class _BufferedCursor(BackgroundCursor[_Buffered]):
    ahead: ReadAhead

    def __init__(self, node: _Buffered, context: Context) -> None:
        super().__init__(node, context)
        self.ahead = ReadAhead(context, self.input, node.team)

    @property
    def steps(self) -> bool:  # type: ignore[override]
        return self.ahead.has_no_workers()

    def step(self) -> Any:
        return self.ahead.next_here()

    def last_origin(self, record: bytes | None) -> str | None:
        return self.input.last_origin(record)


def _signed_names(plan: Node) -> list[str]:
    return [name for node in plan.walk() for name in node.files if is_concealed(name)]


def _mark(plan: Node) -> bytes:
    """A URL that is made again may have another query, but must lead to the same place."""
    places = [name.partition("?")[0] for name in _signed_names(plan)]
    return fingerprint(plan) + (digest(repr(places), 4) if places else b"")


class LaneOpener:
    def __init__(
        self,
        context: Context,
        scope: Scope,
        source: Stage,
        make_plan: Callable[[Any], Node],
        team: Team | None,
    ) -> None:
        self._context = context
        self._scope = scope
        self._source = source
        self._make_plan = make_plan
        self._refetches = source.node.silent and source.node.random_access
        self._numbering = context.node.numbering
        self._team = team
        # A signed URL is better made again than saved, even though that calls functions upstream.
        self._feeds_secrets = False
        self._made_again: dict[int, Any] = {}

    def open_next(self) -> Lane | Marker:
        """Gives a `Lane` or a failure for the source's next element, or `END`."""
        source = self._source
        return self._arrival(source.next(), source.position - 1, source.last_origin, None)

    def open_each(self, chunk: Chunk, start: int) -> Chunk:
        """Gives a `Lane` or a failure for each element. Threads may call it at once."""
        rows = enumerate(chunk.rows())
        return from_outcomes([self._arrival(row, start + at, chunk.origin, at) for at, row in rows])

    def kept(self, element: Any) -> tuple[Any, ...]:
        """For `Lane.element`."""
        return () if self._refetches else (clone(element),)

    def close(self, lane: Lane) -> None:
        if isinstance(lane.stage, Stage):
            self._context.close(lane.stage)

    def source_state(self) -> Stage | int:
        """Only a count, if its buffers may hold signed URLs."""
        return self._source.position if self._feeds_secrets else self._source

    def restore_source(self, state: State | int, open_positions: Collection[int]) -> None:
        if not isinstance(state, int):
            self._source.restore(state)
            return
        self._feeds_secrets = True
        for position in range(state):
            if (element := self._source.next()) is END:
                raise self._other_plan(position)
            if position in open_positions:
                self._made_again[position] = element

    def state(self, lane: Lane) -> State:
        secret = self._feeds_secrets or (
            self._source.node.random_access and holds_credentials(lane.element)
        )
        return {
            "position": lane.position,
            "element": () if secret else lane.element,
            "plan": _mark(lane.plan),
            "stage": lane.stage,
        }

    def reopen(self, state: State) -> Lane:
        position = state["position"]
        (element,) = state["element"] or [
            self._made_again.pop(position) if self._made_again else self._source.get(position)
        ]
        if isinstance(element, Failure):
            raise element.error
        lane = self._open(element, position)
        if _mark(lane.plan) != state["plan"]:
            raise self._other_plan(position)
        lane.stage.restore(state["stage"])
        return lane

    def _other_plan(self, position: int) -> Exception:
        return FailedPreconditionError(
            f"The checkpoint is of another plan: for element {position}, stage "
            f"{self._context.node} now makes a different dataset."
        )

    def _note_secrets(self, element: Any) -> None:
        """For an element that has led to a reader. Elsewhere, a URL is data."""
        if not self._source.node.random_access and holds_credentials(element):
            self._feeds_secrets = True

    def wait_for(self, find: Callable[[], int | None]) -> int:
        """Waits until `find` gives a number, trying again whenever a lane has made progress."""
        if self._team is None:
            return 0
        crew = self._team.crew
        with crew.lock:
            start = perf_counter()
            crew.wait(lambda: find() is not None or self._context.cancelled)
            self._context.meter.waited += perf_counter() - start
            self._team.pace.starved_seconds += perf_counter() - start
            return find() or 0

    def _arrival(
        self, element: Any, position: int, origin: Callable[[Any], str | None], place: Any
    ) -> Lane | Marker:
        if self._context.cancelled:
            raise Cancelled
        if isinstance(element, Marker):
            return element
        try:
            lane = self._open(element, position)
        except Exception as error:
            if isinstance(error, Error) and isinstance(error, OSError):
                self._note_secrets(element)
            return self._context.failure(error, position, origin(place))
        if self._team:
            lane.prepare()
        return lane

    def _open(self, element: Any, position: int) -> Lane:
        kept = self.kept(element)
        context, scope = self._context, self._scope
        node = context.node
        plan = node.site.make_plan(self._make_plan, element)
        if can_be_listed(plan):
            meter = context.meter.input("inner", plan, scope.interleave_depth)
            return Lane(Listed(plan, meter), plan, position, kept)
        if (plan.inputs or plan.files) and _signed_names(plan):
            self._note_secrets(element)
        if scope.shard:
            refuse_unseeded_order(plan, scope.shard)
        if node.randomness and plan.random_stages:
            stride, offset = self._numbering
            scope = scope.for_inner(plan, node.randomness, position * stride + offset)
        # Looking for rewrites can cost more than a short dataset, and these have none to gain.
        plain = not plan.inputs or (plan.silent and plan.random_access)
        running = plan if plain else scope.run.rewrite(plan)
        # A reader fetches its next block by itself, and that leaves nothing to be saved.
        if self._team and not plan.silent:
            running = _Buffered(running, self._team, site=node.site)
        return Lane(context.open(running, "inner", scope), plan, position, kept)
