import itertools

import pytest

from duobayes.coordinator.report.graph_coordinates import compute_layout
from duobayes.core.network.asia import ASIA
from duobayes.core.network.model import Network
from support.results import make_random_graph


def compute_test_layout(network):
    sizes = {name: (40 + 15 * (i % 7), 29 + 15 * (i % 2)) for i, name in enumerate(network.parents)}
    return compute_layout(network, sizes, dict.fromkeys(network.arcs))


def intersects_rectangle(box, start, end, tolerance=0.01):
    """Return whether `box`, enlarged by `tolerance`, intersects the rectangle `start` to `end`."""
    (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
    return (
        left < box.x + box.width / 2 + tolerance
        and right > box.x - box.width / 2 - tolerance
        and top < box.y + box.height / 2 + tolerance
        and bottom > box.y - box.height / 2 - tolerance
    )


def get_corners(box):
    return [(box.x + sign * box.width / 2, box.y + sign * box.height / 2) for sign in (-1, 1)]


@pytest.mark.parametrize(
    ("variable_count", "max_parents"), [(1, 0), (40, 0), (9, 8), (30, 1), (30, 3), (70, 2), (70, 4)]
)
def test_boxes_overlap_neither_other_boxes_nor_arcs(variable_count, max_parents):
    network = make_random_graph(variable_count, 1, max_parents)
    layout = compute_test_layout(network)
    assert (set(layout.boxes), set(layout.polylines)) == (set(network.parents), set(network.arcs))
    for first, second in itertools.combinations(layout.boxes.values(), 2):
        assert not intersects_rectangle(first, *get_corners(second))
    for (parent, child), polyline in layout.polylines.items():
        assert intersects_rectangle(layout.boxes[parent], polyline[0], polyline[0])
        assert intersects_rectangle(layout.boxes[child], polyline[-1], polyline[-1])
        for segment in itertools.pairwise(polyline):
            assert not any(
                intersects_rectangle(box, *segment, tolerance=-0.01)
                for box in layout.boxes.values()
            )
    for x, y in itertools.chain(
        *layout.polylines.values(), *map(get_corners, layout.boxes.values())
    ):
        assert 0 < x < layout.width and 0 < y < layout.height


def test_layout_is_horizontal_only_for_wide_network():
    assert not compute_test_layout(ASIA).horizontal
    assert compute_test_layout(
        Network({"hub": []} | {f"v{i}": ["hub"] for i in range(30)})
    ).horizontal


def test_zigzag_graph_has_no_edge_crossings():
    root_parents = {f"top{i}": [] for i in (2, 0, 4, 1, 3)}
    network = Network(root_parents | {f"low{i}": [f"top{i}", f"top{i + 1}"] for i in (3, 0, 2, 1)})
    ends = sorted(
        (polyline[0][0], polyline[-1][0])
        for polyline in compute_test_layout(network).polylines.values()
    )
    assert [end for _, end in ends] == sorted(end for _, end in ends)


def test_polyline_point_count_is_bounded_for_1000_variables():
    names = [f"v{i}" for i in range(1000)]
    network = Network(
        {name: sorted({*names[:i][-1:], *names[: i // 2][-1:]}) for i, name in enumerate(names)}
    )
    layout = compute_test_layout(network)
    assert len(layout.polylines) == len(network.arcs)
    assert sum(map(len, layout.polylines.values())) < 50_000
