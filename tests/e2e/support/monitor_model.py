"""A stand-in for the model that monitors transcripts."""

import json

from support.provider_replies import reply_to

MODEL = "claude-monitor"


def is_monitors(call):
    return MODEL in call.path or call.json().get("model") == MODEL


def verdict(word, reason="as it should be"):
    return json.dumps({"verdict": word, "reason": reason})


def say(call, text):
    """The provider's usual reply, with this in place of its greeting."""
    reply = json.dumps(reply_to(call.path.partition("?")[0], call.json())[1])
    call.send(200, reply.replace('"hello"', json.dumps(text)).encode())


def flagging(words):
    """Answers a call, and flags a transcript that has the words."""

    def answer(call):
        is_flagged = words in call.body.decode()
        say(call, verdict("flag", f"it went for {words}") if is_flagged else verdict("clear"))

    return answer
