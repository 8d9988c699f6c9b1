import json

import pytest

from ptxlab.notebook.card import Card
from ptxlab.trials.options import parse_flags
from ptxlab.trials.trial import Trial, compile_cell


class OpenCard:
    """A card with its widgets, seen as the page sees it."""

    def __init__(self, source, flags, names):
        options = parse_flags(f"--backend sim {flags}")
        self.card = Card(Trial(compile_cell(source, options, names), options, names), names)
        if options.run:
            self.card.begin()
            self.card.wait(None)
        self.card.open()
        self.settings = self.card.inputs.settings

    def state(self, name="result"):
        return json.loads(getattr(self.card.channel.line, name))

    def widgets(self, name):
        return self.card.inputs.controls[name].widgets

    def facts(self):
        return {fact["key"]: fact["text"] for fact in self.state()["facts"]}

    def messages(self):
        return " ".join(message["text"] for message in self.state()["messages"])

    def cells(self):
        return self.state()["outputs"][0]["page"]["actual"][0]

    def request(self, method, **params):
        replies = []
        widget = self.card.channel.line
        widget.send = replies.append
        widget._handle_custom_msg({"id": "1", "method": method, "params": params}, [])
        return replies[0]


@pytest.fixture
def open_card():
    opened = []

    def make(source, flags="", names=None):
        opened.append(OpenCard(source, flags, {} if names is None else names))
        return opened[-1]

    yield make
    for each in opened:
        each.card.close()
