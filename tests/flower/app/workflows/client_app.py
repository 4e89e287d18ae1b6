"""Each node adds its number, counted from 1, to the weights."""

import time
from pathlib import Path
from unittest import mock

from flwr.app import Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.supercore.inflatable import inflatable_utils

import bofl


class Client(NumPyClient):
    def __init__(self, number):
        self.number = number

    def fit(self, parameters, config):
        assert set(config) == {"queued"}
        list(bofl.paced(range(3)))
        return [parameters[0] + self.number], 1, {}


def queue(message, context, call_next):
    """To the mods within, the message seems to have lain in a queue."""
    seconds, real = message.content.get("fitins.config", {}).get("queued", 0), time.monotonic
    with mock.patch("time.monotonic", side_effect=lambda: real() + seconds):
        return call_next(message, context)


def secure_if_asked(message, context, call_next):
    asked = "secaggplus_configs" in message.content
    return secaggplus_mod(message, context, call_next) if asked else call_next(message, context)


def upload_slowly(message, context, call_next):
    """For the Message API. Node 0 sends its reply's header first, and the body only when the server allows it."""
    if "arrays" not in message.content:
        return call_next(message, context)
    out, push = Path(context.run_config["out"]), inflatable_utils.push_object_contents_from_iterable

    def push_when_allowed(*args, **kwargs):
        (out / "header").touch()
        wait_for(out / "body")
        push(*args, **kwargs)

    if context.node_config["partition-id"] == 0:
        inflatable_utils.push_object_contents_from_iterable = push_when_allowed
    else:
        wait_for(out / "header")
        time.sleep(2)  # for the header to reach the server
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


def wait_for(path):
    while not path.exists():
        time.sleep(0.1)


app = ClientApp(
    client_fn=lambda context: Client(context.node_config["partition-id"] + 1).to_client(),
    mods=[queue, bofl.flower.pace_mod, secure_if_asked, upload_slowly],
)
