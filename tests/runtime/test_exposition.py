"""The text of a scrape, as the client library's parser reads it."""

from math import inf

from prometheus_client.parser import text_string_to_metric_families

from gangyard.runtime.exposition import text_of
from gangyard.runtime.series import Kind, Readings, Series

ODD = 'a "b" \\n {0} %s\nü'


def test_every_kind_of_series_and_any_text_comes_back_as_it_was():
    readings = Readings(role="leader")
    readings.add(Series("up", Kind.GAUGE, ODD), (), True)
    readings.add(Series("limit", Kind.GAUGE, "", ("queue", "flavor", "role")), (ODD, ""), inf)
    readings.add(Series("starts_total", Kind.COUNTER, "", ("queue",)), ("q",), 2**40)
    for series, labels in [
        (Series("wait", Kind.HISTOGRAM, "", ("queue",), (0.5, 2.0)), ("q",)),
        (Series("pass", Kind.HISTOGRAM, "", (), (0.5, 2.0)), ()),
    ]:
        for value in (0.5, 1, 7):
            readings.observe(series, labels, value)
    up, limit, starts, wait, passes = text_string_to_metric_families(
        b"".join(text_of(readings)).decode()
    )
    assert (up.type, up.documentation, up.samples[0][:3]) == ("gauge", ODD, ("up", {}, 1))
    assert limit.samples[0][1:3] == ({"queue": ODD, "flavor": "", "role": "leader"}, inf)
    assert (starts.type, *starts.samples[0][:3]) == (
        "counter",
        "starts_total",
        {"queue": "q"},
        2**40,
    )
    for family, labels in (wait, {"queue": "q"}), (passes, {}):
        name = family.name
        assert family.type == "histogram"
        assert [sample[:3] for sample in family.samples] == [
            (f"{name}_bucket", labels | {"le": "0.5"}, 1),
            (f"{name}_bucket", labels | {"le": "2"}, 2),
            (f"{name}_bucket", labels | {"le": "+Inf"}, 3),
            (f"{name}_count", labels, 3),
            (f"{name}_sum", labels, 8.5),
        ]
