"""flower-digits: the ClientApp. The two lines marked BoFL, and the import, are all that pacing adds."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import bofl
from digits.task import Net, load_data, seed_torch
from digits.task import train as train_fn

app = ClientApp(mods=[bofl.flower.pace_mod])  # BoFL


@app.train()
def train(msg: Message, context: Context) -> Message:
    """Train the model on local data."""
    model = Net()
    model.load_state_dict(msg.content["arrays"].to_torch_state_dict())

    node, run = context.node_config, context.run_config
    seed_torch(run["seed"], node["partition-id"], msg.content["config"]["server-round"])
    trainloader, _ = load_data(node["partition-id"], node["num-partitions"], run["batch-size"])
    trainloader = bofl.paced(trainloader, epochs=run["local-epochs"])  # BoFL
    train_loss = train_fn(model, trainloader, run["local-epochs"], run["learning-rate"])

    metrics = MetricRecord({"train_loss": train_loss, "num-examples": len(trainloader.dataset)})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=msg)
