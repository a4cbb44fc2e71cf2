"""Each of cordon's processes is killed at seeded random moments."""

import subprocess
from collections import Counter

import pytest
from support.fault_injection import SEED, Killer
from support.fault_scenario import FaultScenario
from support.harness import IS_ROOT, Sandbox, need

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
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
