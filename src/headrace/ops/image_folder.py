"""`ImageFolderDataset`: a map from indices to the contents of files, with their labels."""

from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Struct, Traced
from headrace.core.node import Node, Observe, frozen
from headrace.core.spec import Spec
from headrace.core.stacking import object_array
from headrace.core.stage import Context, Positions
from headrace.core.structure import Layout
from headrace.formats.images.folder import Folder
from headrace.ops.calls import call_each
from headrace.ops.elementwise import ElementwiseCursor
from headrace.ops.indexable import Indexable
from headrace.ops.sources import Range

_PAIR = Layout(tuple, (0, 1))


@frozen
class FolderIndices(Range):
    internal = True

    def arguments(self) -> dict[str, Any]:
        """A checkpoint compares the folder itself, and can then name it as what differs."""
        return {}


@frozen
class ImageFolder(Indexable):
    kind = "ImageFolderDataset"

    @property
    def folder(self) -> Folder:
        return self.items.get()  # type: ignore[no-any-return]

    def spec(self, observe: Observe) -> Any:
        return Spec((), bytes), Spec((), np.int64)

    def arguments(self) -> dict[str, Any]:
        """One digest stands for the files, since opening millions of them would take hours."""
        return {"images": len(self.folder), "names and sizes": self.folder.digest}

    def open(self, context: Context) -> Any:
        return _ImageFolderCursor(self, context)


def folders_of(plan: Node) -> list[Folder]:
    return [node.folder for node in plan.walk() if isinstance(node, ImageFolder)]


class _ImageFolderCursor(ElementwiseCursor[ImageFolder]):
    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        folder, indices = self.node.folder, chunk.stack()
        contents = call_each(
            self.context, folder.__getitem__, chunk, indices.item, indices.tolist()
        )
        read = np.delete(indices, list(contents.failures))
        pairs = Struct(_PAIR, [contents.good, Array(folder.labels[read])], len(read))
        names = object_array(list(map(folder.name, read.tolist())))
        return contents.refill(Traced.at(pairs, names, np.full(len(read), -1)))
