"""Runs cordon doctor, and reads its report."""

import json
import os


def doctor(op, *flags, program=None, **options):
    done = op.call([*(program or [op.program]), "doctor", "--json", *flags], status=None, **options)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert (report["v"], report["ok"]) == (1, done.returncode == 0)
    assert all(finding["remedy"] for finding in report["findings"])
    assert not (report["ok"] and report["findings"])
    # In the namespace that an ordinary user's tests get, root's folders seem to be nobody's.
    if os.stat("/").st_uid:
        report["findings"] = [f for f in report["findings"] if "user 65534" not in f["problem"]]
    return report


def found(report, check):
    return "\n".join(f["problem"] for f in report["findings"] if f["check"] == check)


def warned(report, check):
    assert all(warning["remedy"] for warning in report["warnings"])
    return found({"findings": report["warnings"]}, check)
