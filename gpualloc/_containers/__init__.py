"""The containers. Each has a folder with its work, what kernels see of it, and its owner."""

from .._compiler.declare.roles import note_wrong_shapes_by
from .._core.report import note_wrong_shape

note_wrong_shapes_by(note_wrong_shape)
