"""The planar area of polygons."""

from sparkgeo.arrays import Floats
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.shapes import AREA, Shapes


@kernel
def measure_areas(shapes: Shapes, areas: Floats) -> None:
    """Add each AREA's shells less its holes. An open ring counts as closed."""
    xy = shapes.xy
    for shape in range(len(areas)):
        for path in range(shapes.first_path[shape], shapes.first_path[shape + 1]):
            first, stop, twice = shapes.first_vertex[path], shapes.first_vertex[path + 1], 0.0
            # Measured from the first vertex, so that coordinates far from zero lose no digits.
            for vertex in range(first + 1, stop if shapes.kind[shape] == AREA else first):
                following = vertex + 1 if vertex + 1 < stop else first
                twice += (xy[vertex, 0] - xy[first, 0]) * (xy[vertex - 1, 1] - xy[following, 1])
            areas[shape] += abs(twice) / (-2 if shapes.is_hole[path] else 2)
