"""Transports for Flower's own strategies, servers, mods and clients, with the nodes in this process."""

import copy
import threading
import time

import numpy as np
import pytest
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy

import bofl
from bofl.flower import messages


class Grid:
    """Node n adds n to each weight. Its reply shows after `delays[n]` s, and is whole once `bodies[n]` is set."""

    def __init__(self, nodes=(2, 3), mods=(), train=None):
        self.nodes, self.ahead, self.delays, self.bodies = nodes, 0.0, {}, {}
        self.pulled, self.configs, self.evaluated, self.bodies_waited_out = [], [], [], 0
        self._replies, self._sent = {}, 0
        self._contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in nodes}
        self._app = ClientApp(mods=[bofl.flower.pace_mod, *mods])
        self._app.train()(train or self._train)
        self._app.evaluate()(self._evaluate)

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        real, names = time.monotonic, []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: real() + self.ahead)
            for message in messages:
                self._sent += 1
                vars(message.metadata)["_message_id"] = name = str(self._sent)
                node = message.metadata.dst_node_id
                reply = self._app(copy.deepcopy(message), self._contexts[node])
                self._replies[name] = (node, real() + self.delays.get(node, 0), reply)
                names.append(name)
        return names

    def pull_messages(self, names):
        """Like a SuperLink's, it gives a reply only once, and blocks until the body of each has come."""
        ready = [self._replies.pop(name) for name in list(names) if self._replies[name][1] <= time.monotonic()]
        for node, _, _ in ready:
            if node in self.bodies and not self.bodies[node].wait(30):
                self.bodies_waited_out += 1
            self.pulled.append(node)
        return [reply for _, _, reply in ready]

    def send_and_receive(self, messages, timeout):
        """Without `Paced`, every reply is waited for."""
        return [self._replies.pop(name)[2] for name in self.push_messages(messages)]

    def _evaluate(self, message, context):
        self.evaluated.append({name: dict(record) for name, record in message.content.config_records.items()})
        metrics = MetricRecord({"loss": context.node_id, "num-examples": 1})
        return Message(RecordDict({"m": metrics}), reply_to=message)

    def _train(self, message, context):
        self.configs.append({name: dict(record) for name, record in message.content.config_records.items()})
        arrays = ArrayRecord([array + context.node_id for array in message.content["arrays"].to_numpy_ndarrays()])
        return Message(RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": 1})}), reply_to=message)


class Proxy(ClientProxy):
    """A paced NumPyClient that does `work` and adds its number to each weight. Like a stream, it takes one call."""

    def __init__(self, number, work=lambda: None, metrics=()):
        super().__init__(str(number))
        self.received, self.instructions, self._busy = [], [], threading.Lock()

        def fit(_, parameters, config):
            self.received.append((float(parameters[0][0]), dict(config)))
            work()
            return [parameters[0] + number], 1, dict(metrics)

        def evaluate(_, parameters, config):
            self.evaluated.append(dict(config))
            return float(number), 1, {"accuracy": 0.5}

        self.evaluated = []
        methods = {
            "fit": fit,
            "evaluate": evaluate,
            "get_properties": lambda *_, **__: {},
            "get_parameters": lambda *_, **__: [np.zeros(2)],
        }
        self._client = bofl.flower.paced_client(type("Client", (NumPyClient,), methods)()).to_client()

    def fit(self, ins, timeout, group_id):
        self.instructions.append(messages.decode_instruction(ins.config.get(messages.KEY)))
        return self._call("fit", ins)

    def evaluate(self, ins, timeout, group_id):
        self.instructions.append(messages.decode_instruction(ins.config.get(messages.KEY)))
        return self._call("evaluate", ins)

    def get_properties(self, ins, timeout, group_id):
        return self._call("get_properties", ins)

    def get_parameters(self, ins, timeout, group_id):
        return self._call("get_parameters", ins)

    def reconnect(self, ins, timeout, group_id):
        raise NotImplementedError

    def _call(self, name, ins):
        assert self._busy.acquire(blocking=False), "the client is busy"
        threading.current_thread().is_client = True
        try:
            return getattr(self._client, name)(copy.deepcopy(ins))
        finally:
            threading.current_thread().is_client = False
            self._busy.release()


def older_server(strategy, proxies, kind=Server):
    clients = SimpleClientManager()
    for proxy in proxies:
        clients.register(proxy)
    return kind(client_manager=clients, strategy=strategy)
