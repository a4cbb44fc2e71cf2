"""`logs --otlp`, read by OpenTelemetry's own protocol library."""

import http.server
import json
import sys
from datetime import datetime

import pytest
from support.batches import run_batch, shell
from support.harness import network
from support.providers import SDKS, need_sdks
from support.servers import FREE_PORTS


class Collector:
    """Takes only what the protocol's schema does. `replies` come first, and then successes."""

    def __init__(self, serve):
        need_sdks()
        if str(SDKS / "python") not in sys.path:
            sys.path.append(str(SDKS / "python"))
        from google.protobuf.json_format import Parse
        from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

        self.logs, self.headers, self.replies = [], [], []
        collector = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                assert (self.path, self.headers["content-type"]) == ("/v1/logs", "application/json")
                status, reply = collector.replies.pop(0) if collector.replies else (200, {})
                if status == 200:
                    collector.logs += Parse(body, ExportLogsServiceRequest()).resource_logs
                collector.headers.append(self.headers)
                self.wfile.write(f"HTTP/1.0 {status} X\r\n\r\n{json.dumps(reply)}".encode())

        port = serve(lambda connection: Handler(connection, ("", 0), None)).port
        self.url = f"http://127.0.0.1:{port}"

    def records(self):
        return [record for log in self.logs for record in log.scope_logs[0].log_records]


def attributes(holder):
    return {each.key: each.value for each in holder.attributes}


@pytest.fixture
def collector(serve):
    return Collector(serve)


def test_every_line_arrives_with_its_fields(user, collector):
    words = ["é\x1b\udcff", *["x" * 100_000] * 4]
    user.sh("curl -s b.example; true", *network(allow=["a.example"]))
    lines = (user.run_folder() / "audit.jsonl").read_text().splitlines()
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20made-up, x-team=a"}
    user.cordon("logs", "last", "--otlp", collector.url, env=env)
    assert [record.body.string_value for record in collector.records()] == lines
    assert collector.headers[0]["authorization"] == "Bearer made-up"
    assert attributes(collector.logs[0].resource)["service.name"].string_value == "cordon"
    [denial] = [record for record in collector.records() if record.severity_text == "WARN"]
    assert denial.event_name == "cordon.net.deny"
    moment = datetime.fromisoformat(json.loads(denial.body.string_value)["time"])
    assert denial.time_unix_nano == round(moment.timestamp() * 1000) * 10**6
    assert attributes(denial)["cordon.target"].string_value == "b.example:80"

    collector.logs.clear()
    user.run("true", *words)
    user.cordon("logs", "last", "--otlp", f"{collector.url}/v1/logs")
    assert [json.loads(record.body.string_value) for record in collector.records()] == user.events()


def test_a_batch_is_sent_run_by_run(user, collector):
    batch = run_batch(user, [shell("a", ""), shell("b", "")])["a"]["batch"]
    assert user.cordon("logs", batch, "--otlp", collector.url).stdout == "logs sent: 2\n"
    tasks = {attributes(log.resource)["cordon.task"].string_value for log in collector.logs}
    assert tasks == {"a", "b"}


def test_what_is_not_taken_is_an_error(user, collector):
    def failure(url=collector.url):
        return user.cordon("logs", "last", "--otlp", url, status=125).stderr

    user.run("true")
    collector.replies += [(401, {}), (200, {"partialSuccess": {"rejectedLogRecords": "2"}})]
    assert "answered 401" in failure() and "rejected 2 records" in failure()
    assert "cannot reach" in failure(f"http://127.0.0.1:{next(FREE_PORTS)}")
    assert "URL of a collector" in failure("file:///dev/null")
    collector.replies.append((503, {}))
    user.cordon("logs", "last", "--otlp", collector.url)
