"""A project's tests on a warm cache, inside and outside."""

import shutil
import time
from statistics import median

from bench_run import BenchError, BenchRun
from report import Table, against

ROUNDS = 9
FILES = {
    "go.mod": "module bench\n\ngo 1.19\n",
    "serve_test.go": """package bench

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestServe(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	for i := 0; i < 5000; i++ {
		reply, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
	}
}
""",
}


def measure(bench_run: BenchRun) -> Table:
    person, go = bench_run.user, shutil.which("go", path="/usr/local/go/bin:/usr/bin")
    if not go:
        raise BenchError("go is not installed; `make bench` installs it")
    project = person.home / "served"
    person.call(["mkdir", str(project)])
    for name, text in FILES.items():
        (project / name).write_text(text)
    run = [str(person.cordon), "run"]
    prefixes = {"outside": [], "with --cache": [*run, "--cache"], "without": run}
    seconds: dict[str, list[float]] = {place: [] for place in prefixes}
    # The first round fills the caches.
    for number in range(1 + ROUNDS):
        for place in sorted(prefixes, reverse=number % 2 == 0):
            if place != "without" or number == 1:
                start = time.monotonic()
                person.call(["env", "-C", str(project), *prefixes[place], go, "test", "-count=1"])
                seconds[place] += [time.monotonic() - start] if number else []
    seconds["without"] *= ROUNDS
    table = Table(f"`go test` again, median of {ROUNDS}", ["Run", "Seconds", "Against outside"])
    for place, times in seconds.items():
        table.add(place, f"{median(times):.2f}", against(times, seconds["outside"]))
    return table
