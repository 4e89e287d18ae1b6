"""flower-digits: the ServerApp. The line marked BoFL, and the import, are all that pacing adds."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

import bofl
from digits.task import Net, load_data, seed_torch, test

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run FedAvg, and test the global model after each round."""
    seed_torch(context.run_config["seed"])
    strategy = FedAvg(fraction_evaluate=0.0)
    strategy = bofl.flower.Paced(strategy)  # BoFL
    strategy.start(
        grid=grid,
        initial_arrays=ArrayRecord(Net().state_dict()),
        num_rounds=context.run_config["num-server-rounds"],
        evaluate_fn=global_evaluate,
    )


def global_evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    """Test the model on the whole test set."""
    model = Net()
    model.load_state_dict(arrays.to_torch_state_dict())
    _, testloader = load_data(partition_id=0, num_partitions=1, batch_size=128)
    return MetricRecord({"accuracy": test(model, testloader)})
