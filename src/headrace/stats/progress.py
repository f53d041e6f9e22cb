"""A progress bar with a rate and the time left."""

from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from headrace.stats import cells, terminal


class _Figures(ProgressColumn):
    def render(self, task: Task) -> Text:
        done = f"{task.completed:,}" + ("" if task.total is None else f"/{task.total:,}")
        if task.speed:  # Over the last half minute.
            return Text(f"{done}  {cells.rate(task.speed)}")
        taken = task.completed - task.fields["first"]
        return Text(f"{done}  {cells.rate(taken, task.elapsed or 0)}")


class ProgressBar:
    """It is drawn only when told to, so it needs no thread. `done` is where it starts."""

    def __init__(self, description: str, done: int, total: int | None) -> None:
        label = TextColumn("{task.description}", markup=False)
        columns: list[str | ProgressColumn] = [BarColumn(30), _Figures(), TimeElapsedColumn()]
        if description:
            columns.insert(0, label)
        if total is not None:
            columns += [" left", TimeRemainingColumn()]
        self._progress = Progress(*columns, auto_refresh=False, **terminal.live_options())
        self._task = self._progress.add_task(
            cells.printable(description), total=total, completed=done, first=done
        )
        self._progress.start()

    def show(self, done: int) -> None:
        self._progress.update(self._task, completed=done, refresh=True)

    def close(self, done: int) -> None:
        self._progress.update(self._task, completed=done)
        self._progress.stop()
