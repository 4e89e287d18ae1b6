"""A job under `start_server` and `start_client`: `old_style_job.py ADDRESS ROLE`. It runs on Flower 1.11 too."""

import copy
import dataclasses
import json
import sys
import time

import flwr
import numpy as np

import bofl

DEADLINES = {1: 30.0, 2: 9.0, 3: 8.0, 4: 30.0}


class Client(flwr.client.NumPyClient):
    def __init__(self, role):
        self.role = role

    def fit(self, parameters, config):
        if self.role == "plain":
            time.sleep(10 if config["round"] == 3 else 0)
        else:
            assert set(config) == {"round", "client"}
            for _ in range(2):  # two rounds in one message, then work of another kind
                for _ in bofl.paced(range(100)):
                    pass
            time.sleep(0.5)
        return [parameters[0] + 1], 1, {"loss": 1.0}

    def get_properties(self, config):
        return {"role": self.role}

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 1, {}


class Server(flwr.server.Server):
    """It gives each client a FitIns of its own, and asks every client a question after each round, late or not."""

    roles = ()

    def fit_round(self, server_round, timeout):
        pairs = [
            (proxy, flwr.common.FitIns(ins.parameters, {"round": server_round, "client": proxy.cid}))
            for proxy, ins in self.strategy.configure_fit(server_round, self.parameters, self.client_manager())
        ]
        results, failures = flwr.server.server.fit_clients(pairs, self.max_workers, timeout, server_round)
        aggregated = self.strategy.aggregate_fit(server_round, results, failures)
        for proxy in self.client_manager().all().values():
            answer = proxy.get_properties(flwr.common.GetPropertiesIns({}), timeout, server_round)
            self.roles += (answer.properties["role"],)
        return (*aggregated, (results, failures))


def serve(address):
    metrics, folder = [], sys.argv[3] + ".checkpoint"
    fedavg = flwr.server.strategy.FedAvg(
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(5000)]),
        fit_metrics_aggregation_fn=lambda pairs: metrics.append([one for _, one in pairs]) or {},
    )
    again = bofl.flower.Paced(copy.copy(fedavg), deadline=DEADLINES.get, checkpoint=folder, compress="int8")
    strategy = bofl.flower.Paced(fedavg, deadline=DEADLINES.get, checkpoint=folder, compress="int8")
    config = flwr.server.ServerConfig(num_rounds=len(DEADLINES))
    server = Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    history = flwr.server.start_server(server_address=address, config=config, server=server)
    restarted = Server(client_manager=flwr.server.SimpleClientManager(), strategy=again)
    assert vars(restarted.fit(len(DEADLINES), None)[0]) == vars(history), "the job has finished, and needs no client"
    assert (restarted.parameters, len(again.report)) == (server.parameters, len(strategy.report))
    rows = [dataclasses.asdict(row) for row in strategy.report]
    with open(sys.argv[3], "w") as results:
        json.dump(
            {"rows": rows, "metrics": metrics, "losses": history.losses_distributed, "roles": server.roles}, results
        )


if __name__ == "__main__":
    address, role = sys.argv[1:3]
    if role == "server":
        serve(address)
    else:
        client = bofl.flower.paced_client(Client(role)) if role == "paced" else Client(role)
        flwr.client.start_client(server_address=address, client=client.to_client(), insecure=True)
