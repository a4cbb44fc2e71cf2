"""Each of cordon's processes is killed at seeded random moments."""

import os
import random
import subprocess
import time
from collections import Counter

import pytest
from support.fault_scenario import FaultScenario, kill, program_of
from support.harness import IS_ROOT, Sandbox, descendants, need

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
SEED = os.environ.get("STRESS_SEED") or "1"
HELPERS = ["cordon-init", "cordon-egress", "cordon-broker"]
# How many kills must land, by the way of working and the victim. They add up to 1,000.
KILLS = {
    ("run", "supervisor"): 240,
    **{("run", helper): 80 for helper in HELPERS},
    ("run", "any"): 60,
    ("exec", "supervisor"): 100,
    **{("exec", helper): 32 for helper in HELPERS},
    ("exec", "client"): 60,
    ("export", "export"): 120,
    ("export", "gc"): 60,
    **{("gvisor", name): 8 for name in ["supervisor", "cordon-bridge", "runsc"]},
}


class Killer:
    """Draws its moments from the time that the work takes when it is left alone."""

    def __init__(self, seed, victim):
        self.random, self.victim, self.span, self.kills = random.Random(seed), victim, None, 0

    def choose(self, first):
        if self.victim in ("supervisor", "client", "export", "gc"):
            return first
        prefix = "cordon" if self.victim == "any" else self.victim
        found = [pid for pid in descendants(first) if program_of(pid).startswith(prefix)]
        return self.random.choice(found) if found else None

    def strike(self, process, first=None):
        """Kills `first` or one below it, while the process lasts."""
        begun = time.monotonic()
        if self.span is not None:
            time.sleep(self.random.uniform(0, self.span))
            while process.poll() is None and not (victim := self.choose(first or process.pid)):
                time.sleep(0.0002)
            if process.poll() is None and kill(victim):
                self.kills += 1
                self.span *= 1.03
            else:
                self.span *= 0.85
        errors = process.communicate(timeout=60)[1]
        if self.span is None:
            assert process.returncode == 0, errors
            self.span = time.monotonic() - begun


def during_a_run(op, scenario, killer):
    exports = scenario.mode == "staged" and killer.random.random() < 0.5
    killer.strike(op.popen(scenario.run_words(*["--export"] * exports)))


def during_a_request(op, scenario, killer):
    box = Sandbox(op, op.call(scenario.start_words()).stdout.strip())
    supervisor = None if killer.victim == "client" else box.supervisor()
    killer.strike(op.popen(scenario.exec_words()), supervisor)
    box.stop()


def afterwards(op, scenario, killer):
    if killer.victim == "export":
        op.call(scenario.run_words())
        killer.strike(op.popen(scenario.export_words(), stdout=subprocess.DEVNULL))
    else:
        scenario.leave_a_dead_run()
        killer.strike(op.popen([op.program, "gc"]))


WAYS = {"run": during_a_run, "gvisor": during_a_run, "exec": during_a_request, "export": afterwards}


@pytest.mark.parametrize(("way", "victim"), KILLS)
def test_a_kill_at_any_moment(op, way, victim):
    if way == "gvisor":
        need("runsc")
    killer = Killer(f"{SEED} {op.who} {way} {victim}", victim)
    wanted, outcomes = KILLS[way, victim] // (2 if IS_ROOT else 1), Counter()
    for attempt in range(10 * wanted):
        mode = "staged" if victim == "export" or attempt % 2 else "direct"
        options = {
            "service": victim == "cordon-broker" or (way != "export" and attempt % 6 < 2),
            "tier": "gvisor" if way == "gvisor" else "container",
        }
        with FaultScenario(op, mode, f"attempt {attempt} of seed {SEED}", **options) as scenario:
            WAYS[way](op, scenario, killer)
        assert attempt or scenario.origin.clients == scenario.rounds
        outcomes.update(
            event["outcome"] for event in scenario.events if event["event"] == "run.end"
        )
        if killer.kills == wanted:
            break
    print(f"{killer.kills} kills in {attempt} attempts: {dict(outcomes)}")
    assert killer.kills == wanted
