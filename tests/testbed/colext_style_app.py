"""An app under `start_server` and `start_client` that finds its place through CoLExT's variables."""

import os
import sys

import flwr
import numpy as np

import bofl


class Client(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        list(bofl.paced(range(10)))
        return [parameters[0] + 0.25], 80, {}

    def evaluate(self, parameters, config):
        assert config == {}
        return 2.0, 20, {"accuracy": float(parameters[0][0])}


address = os.environ["COLEXT_SERVER_ADDRESS"]
if sys.argv[1] == "server":
    clients = int(os.environ["COLEXT_N_CLIENTS"])
    fedavg = flwr.server.strategy.FedAvg(
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(1)]),
        evaluate_metrics_aggregation_fn=lambda pairs: pairs[0][1],
    )
    config = flwr.server.ServerConfig(num_rounds=2)
    flwr.server.start_server(server_address=address, config=config, strategy=bofl.flower.Paced(fedavg))
else:
    flwr.client.start_client(server_address=address, client=bofl.flower.paced_client(Client()).to_client())
