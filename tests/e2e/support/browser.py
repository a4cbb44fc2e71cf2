"""Headless Chromium, driven through the DevTools protocol on a pipe."""

import base64
import itertools
import json
import os
import subprocess

from support.harness import IS_ROOT, need

PROGRAM = "chromium-headless-shell"
QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --hide-scrollbars"""


class Browser:
    """One tab. `problems` has its errors, dialogs and refusals, and `requests` what it loaded."""

    def __init__(self, folder):
        need(PROGRAM)
        flags = [*QUIET.split(), *["--no-sandbox"] * IS_ROOT, f"--user-data-dir={folder}/profile"]
        self.process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 >&2',
                "sh",
                PROGRAM,
                "--remote-debugging-pipe",
                *flags,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.numbers, self.unread, self.session = itertools.count(1), b"", {}
        self.problems, self.requests = [], []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        kind = message.get("method")
        if kind in ("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"):
            self.problems.append(message)
        if kind == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        return message

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != request["id"]:
            pass
        assert "result" in message, message
        return message["result"]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path):
        self.call("Page.navigate", url=path.as_uri())
        while self.receive().get("method") != "Page.loadEventFired":
            pass

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(
            f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent.trim())"
        )

    def click(self, selector, text=""):
        """With the mouse, on the first element that can be seen and has the text."""
        x, y = self.value(f"""{{
            const it = [...document.querySelectorAll({json.dumps(selector)})]
                .find(e => e.checkVisibility() && e.textContent.includes({json.dumps(text)}));
            it.scrollIntoView({{block: "center"}});
            const box = it.getClientRects()[0];
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        """In place of what the field holds."""
        self.click(selector)
        self.value("document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def photograph(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)
        self.process.stdout.close()
