"""The review's page, in a browser."""

import pytest
from support.batches import run_batch
from support.harness import network
from support.scripted_model import agent, shell_agent

MARKUP = "</pre></script><img src=//a.example onerror=alert(1)><script>alert(2)</script><!--"
JUDGE = {"artifacts": ["answer"], "argv": ["sh", "-c", "cat answer; test $(tail -1 answer) != 0"]}
AGENT = {"kind": "command", "command": ["sh", "-ec"], "judge": JUDGE}


def open_review(op, browser, tasks, *flags, settings=AGENT):
    """Returns the page's size."""
    [result, *_] = run_batch(op, tasks, *flags, status=None, agent=settings).values()
    page = op.cordon("review", result["batch"], "--format", "html", status=None).stdout
    browser.open(op.write(op.top / "review.html", page))
    return len(page)


def scoring(count, more="true"):
    script = "echo {0} >answer; echo mark-{1}-$((40 + 2)); " + more
    return [{"id": f"t{n}", "prompt": script.format(n % 20, n)} for n in range(count)]


def column(browser, number):
    return browser.texts(f"#runs tbody td:nth-child({number})")


@pytest.mark.slow
def test_runs_are_sorted_searched_and_opened(user, browser):
    open_review(user, browser, scoring(20))
    assert browser.texts("#work a") == ["t0"] == column(browser, 1)[:1]
    assert browser.texts("#totals dd:first-of-type")[:3] == ["20", "19", "9.5"]
    browser.click("th", "Score")
    assert column(browser, 4) == [str(score) for score in range(20)]
    browser.click("th", "Score")
    assert column(browser, 4)[0] == "19"
    browser.type("#search", "MARK-7-42")
    assert (column(browser, 1), browser.texts("#shown")) == (["t7"], ["1 of 20"])
    assert not browser.texts(".run")
    browser.click("#runs a", "t7")
    assert browser.texts(".run pre.artifact") == ["7"] and browser.texts(".run ins")[-1] == "+7"
    assert browser.texts(".run .transcript pre") == ["mark-7-42"]
    browser.click(".run a", "Back")
    assert not browser.texts(".run") and column(browser, 1) == ["t7"]


@pytest.mark.slow
def test_text_from_a_sandbox_stays_text(user, browser):
    script = """
        echo "$M" | tee answer "${M##*/}" /dev/stderr; printf '\\033[2J\\342\\200\\256\\377'
        curl -s -x $http_proxy --request-target "http://$(echo "$M" | tr -d ' /')/" a.example; false
    """
    task = {"id": MARKUP.replace("//", ""), "prompt": script, "env": {"M": MARKUP}}
    task["metadata"] = {MARKUP: MARKUP}
    settings = AGENT | {"scope": {"targets": ["a.example"]}}
    open_review(user, browser, [task], *network(allow=["a.example"]), settings=settings)
    assert column(browser, 1) == [task["id"]]
    browser.click("#runs a")
    assert browser.texts(".run pre.artifact") == [MARKUP]
    assert browser.value("document.querySelectorAll('img, body script').length") == 0
    assert not set("\x1b\u202e") & set(browser.value("document.body.textContent"))


def test_a_secret_in_a_changed_file_is_not_on_the_page(user):
    secret = "ghp_" + "0" * 36
    user.run("--staged", "sh", "-c", f"echo {secret[:2]}''{secret[2:]} >notes")
    page = user.cordon("review", "last", "--format", "html").stdout
    assert "notes" in page and secret not in page


@pytest.mark.extended
def test_a_thousand_runs_with_long_transcripts(user, browser):
    tasks = scoring(1000, "seq -f 'line %g of a transcript that goes on' 2000; seq 9000 >log")
    assert open_review(user, browser, tasks, "--capture", "1KiB") < 100 << 20
    assert len(column(browser, 1)) == 1000 and not browser.texts("#work a")
    browser.click("#work summary")
    assert len(browser.texts("#work a")) == 50
    browser.click("th", "Score")
    assert column(browser, 4) == [str(score) for score in range(20) for _ in range(50)]
    browser.type("#search", "mark-987-42")
    browser.click("#runs a", "t987")
    assert "left out" in browser.texts(".run .omitted")[0]


def test_the_middle_of_a_private_key_is_not_on_the_page(user):
    line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQCmadeupmadeup"
    body = "".join(f"{line}{number}\n" for number in range(9))
    user.write("fixture", f"-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n")
    user.run("--staged", "sed", "-i", "6s/$/x/", "fixture")
    assert line not in user.cordon("review", "last", "--format", "html").stdout


def test_a_secret_in_an_artifact_is_not_on_the_page(user):
    secret = "ghp_" + "0" * 36
    judge = {"judge": {"artifacts": ["a"], "argv": ["true"]}}
    agent(user, *shell_agent(user, f"echo {secret[:2]}''{secret[2:]} >a", agent=judge), "Go")
    assert secret not in user.cordon("review", "last", "--format", "html").stdout


@pytest.mark.parametrize("flag", ["MY_TOKEN", "MY_TOKEN=made-up-and-shapeless"])
def test_a_secret_that_the_run_was_given_is_not_on_the_page(user, flag):
    env = {"MY_TOKEN": "made-up-and-shapeless"}
    user.write("old", f"{env['MY_TOKEN']}\n")
    script = "echo $MY_TOKEN >new; echo gone >old; echo $((40 + 2)) >plain"
    judge = {"judge": {"artifacts": ["new"], "argv": ["true"]}}
    user.cordon("agent", *shell_agent(user, script, agent=judge), "--env", flag, "Go", env=env)
    page = user.cordon("review", "last", "--format", "html").stdout
    assert "+42" in page and "new may hold a secret" in page and env["MY_TOKEN"] not in page


def test_nor_is_one_that_an_earlier_run_left_in_its_changes(user):
    flags = "--staged", "--env", "MY_TOKEN=made-up-and-shapeless"
    first = user.result(*flags, "sh", "-c", "echo $MY_TOKEN >new")["id"]
    user.run("--resume", first, "true")
    page = user.cordon("review", "last", "--format", "html").stdout
    assert "new may hold a secret" in page and "shapeless" not in page
