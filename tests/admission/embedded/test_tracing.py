from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gangyard.runtime import telemetry
from tests.admission.embedded.support import basics, request, running

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


async def test_one_trace_follows_a_sampled_workload(tmp_path, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("test"))
    async with running(tmp_path, basics()) as yard:
        for name, flags in (("sampled", "01"), ("not-sampled", "00")):
            metadata = [("traceparent", f"00-{TRACE_ID}-b7ad6b7169203331-{flags}")]
            await yard.stub.SubmitWorkload(request(name), metadata=metadata)
    async with running(tmp_path) as yard:
        await yard.finish_all(["sampled", "not-sampled"])
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == [
        "admission.submit",
        "placement.reserve",
        "admission.admitted",
        "admission.finished",
    ]
    assert {f"{span.context.trace_id:032x}" for span in spans} == {TRACE_ID}
