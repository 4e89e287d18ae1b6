"""A job that is broken off and started again gives what an unbroken one under plain Flower gives."""

import collections
import functools
import http
import importlib.util
import json
import logging
import threading
import typing
import zipfile

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as older
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import strategy

import bofl
from bofl.flower import Paced
from flower.checkpoint.broken_jobs import (
    NODES,
    ROUNDS,
    Grid,
    Killed,
    evaluate,
    fit,
    older_options,
    start,
    weights,
)
from flower.in_process import Proxy, older_server
from rigs import lacks

NO_NOISE = {"noise_multiplier": 0.0, "num_sampled_clients": 4}
FIXED, ADAPTIVE = {**NO_NOISE, "clipping_norm": 2.0}, {**NO_NOISE, "clipped_count_stddev": 1e-12}
WRAPPERS = {
    "ServerSideFixedClipping": (FIXED, []),
    "ClientSideFixedClipping": (FIXED, [fixedclipping_mod]),
    "ServerSideAdaptiveClipping": (ADAPTIVE, []),
    "ClientSideAdaptiveClipping": (ADAPTIVE, [adaptiveclipping_mod]),
}
STRATEGIES = {
    "FedAvg": {"fraction_train": 0.5, "fraction_evaluate": 0.5},  # which draws at random
    "FedAvgM": {"server_momentum": 0.9},
    **{name: {} for name in ("FedAdam", "FedAdagrad", "FedYogi", "FedXgbCyclic")},
}
OLDER = {name: STRATEGIES[name] for name in ("FedAvgM", "FedAdam", "FedAdagrad", "FedYogi")}
OLDER.update(FedAvg={"fraction_fit": 0.5, "fraction_evaluate": 0.5}, QFedAvg={})


def warnings(caplog):
    return [one.message for one in caplog.records if one.name == "flwr.bofl" and one.levelno >= logging.WARNING]


def private(kind, name, inner):
    return getattr(kind, f"DifferentialPrivacy{name}")(inner, **WRAPPERS[name][0])


@pytest.mark.parametrize("name", [*STRATEGIES, *WRAPPERS])
def test_flowers_strategies_go_on_after_a_kill_in_training_and_one_in_evaluation(name, tmp_path, caplog):
    def new():
        return private(strategy, name, strategy.FedAdam()) if name in WRAPPERS else getattr(strategy, name)(**options)

    options, mods = STRATEGIES.get(name), WRAPPERS.get(name, [(), ()])[1]
    grids = [Grid(kill_at, mods=mods) for kill_at in (("train", 2), ("evaluate", 3), None, None)]
    results = [start(paced := Paced(new(), checkpoint=tmp_path), grid) for grid in grids]
    unbroken = pytest.approx(start(new(), Grid(mods=mods)))
    assert results == [None, None, unbroken, unbroken]
    assert [grid.sent for grid in grids[1:]] == [
        [("train", 2), ("evaluate", 2), ("train", 3), ("evaluate", 3)],
        [("evaluate", 3), ("train", 4), ("evaluate", 4)],
        [],
    ]
    assert {row.round for row in paced.report} == {row.round for row in paced.report.evaluations} == {1, 2, 3, 4}
    assert [line for line in warnings(caplog) if "BoFL trains nothing" not in line] == []


@pytest.mark.parametrize("name", [*OLDER, *WRAPPERS, "DPFedAvgAdaptive", "a wrapper around Paced"])
def test_the_older_strategies_do_so_too_and_their_history_is_whole(name, tmp_path, caplog):
    def new(wrap):
        if name in OLDER:
            return wrap(getattr(older, name)(**older_options(**OLDER[name])))
        inner = older.FedAdam(**older_options())
        if name == "DPFedAvgAdaptive":
            return wrap(older.DPFedAvgAdaptive(inner, 4, noise_multiplier=0, clip_count_stddev=1e-12))
        if name in WRAPPERS:
            return wrap(private(older, name, inner))
        return private(older, "ServerSideAdaptiveClipping", wrap(inner))

    paced = functools.partial(Paced, checkpoint=tmp_path)
    runs = [fit(new(paced), kill_at) for kill_at in (("train", 2), ("evaluate", 3), None, None)]
    unbroken = pytest.approx(fit(new(lambda plain: plain))[0])
    assert runs == [(None, [1, 2]), (None, [2, 3]), (unbroken, [4]), (unbroken, [])]
    assert [line for line in warnings(caplog) if "BoFL trains nothing" not in line] == []


def test_a_workflow_goes_on_with_its_history(tmp_path):
    class Client(NumPyClient):
        def fit(self, parameters, config):
            return [np.cos(parameters[0])], 1, {}

        def evaluate(self, parameters, config):
            return float(parameters[0][0]), 1, {}

    def run(kill_at=None, wrap=lambda own: Paced(own, checkpoint=tmp_path)):
        grid, chosen = Grid(kill_at), wrap(older.FedAdam(**older_options()))
        grid._app = ClientApp(lambda context: Client().to_client(), mods=[bofl.flower.pace_mod])
        grid.send_and_receive = functools.partial(grid.send_and_receive, timeout=None)
        context = LegacyContext(Context(1, 0, {}, RecordDict(), {}), ServerConfig(ROUNDS), chosen)
        DefaultWorkflow()(grid, context)
        return vars(context.history), grid.sent

    with pytest.raises(Killed):
        run(("train", 3))
    history, sent = run()
    assert (history, sent[0], len(sent)) == (run(wrap=lambda plain: plain)[0], ("train", 3), 4)


def test_a_kill_in_the_servers_own_evaluation_repeats_no_training(tmp_path):
    def evaluate_until_killed(round_, arrays):
        evaluated.append(round_)
        if evaluated == [0, 1, 2]:
            raise Killed
        return evaluate(round_, arrays)

    evaluated, grid = [], Grid()
    for own in (Grid(), grid):
        result = start(Paced(strategy.FedAdam(), checkpoint=tmp_path), own, evaluate_fn=evaluate_until_killed)
    assert (result, evaluated) == (pytest.approx(start(strategy.FedAdam())), [0, 1, 2, 2, 3, 4])
    assert [round_ for stage, round_ in grid.sent if stage == "train"] == [3, 4]


def test_deadlines_by_round_and_what_was_learnt_carry_on(tmp_path):
    start(first := Paced(strategy.FedAvg(), [50, 60, 70, 80], checkpoint=tmp_path), Grid(("train", 3)))
    start(second := Paced(strategy.FedAvg(), [50, 60, 70, 80], checkpoint=tmp_path))
    assert [row.deadline for row in second.report[::4]] == [50, 60, 70, 80]
    assert (second.report[:8], second.report.evaluations[:8]) == (first.report, first.report.evaluations)
    assert [row.deadline is None for row in second.report.evaluations[::4]] == [True, True, False, False]


def test_selection_and_compression_go_on_where_they_were(tmp_path):
    def run(folder, grid):
        paced = Paced(strategy.FedAvg(fraction_train=0.5), select=least_chosen, compress="int8", checkpoint=folder)
        return start(paced, grid, size=5000), [(row.node, row.codec) for row in paced.report]

    def least_chosen(candidates, count):
        return sorted(candidates, key=lambda one: (one.rounds_chosen, one.node))[:count]

    run(tmp_path, Grid(("train", 2)))
    (result, rows), unbroken = run(tmp_path, Grid()), run(None, Grid())
    assert (result, collections.Counter(rows)) == (pytest.approx(unbroken[0]), collections.Counter(unbroken[1]))
    assert {node for node, _ in rows[2:4]} == {4, 5}


def test_a_finished_job_can_be_given_more_rounds(tmp_path):
    for rounds in (2, ROUNDS):
        paced, config = Paced(strategy.FedAdam(), checkpoint=tmp_path), ConfigRecord({"num-rounds": rounds})
        result = start(paced, grid := Grid(), rounds, train_config=config)
    assert result == pytest.approx(start(strategy.FedAdam()))
    assert {config["num-rounds"] for config in grid.configs} == {ROUNDS}


def test_a_config_is_as_in_an_unbroken_job_whether_the_loop_or_evaluate_fn_changes_it(tmp_path):
    class Cycling(strategy.FedAvg):
        def start(self, grid, initial_arrays, num_rounds, train_config, evaluate_fn):
            evaluate_fn(0, initial_arrays)
            for round_ in range(1, num_rounds + 1):
                train_config["lr"] = 1.0 + round_ % 2
                replies = grid.send_and_receive(self.configure_train(round_, initial_arrays, train_config, grid))
                self.aggregate_train(round_, replies)
                grid.send_and_receive(self.configure_evaluate(round_, initial_arrays, ConfigRecord(), grid))

    def run(grid):
        config = ConfigRecord({"warm": False})
        paced = Paced(Cycling(), checkpoint=tmp_path)
        paced.start(grid, ArrayRecord(weights()), 3, config, lambda *_: config.update(warm=True))

    with pytest.raises(Killed):
        run(Grid(("evaluate", 2)))
    run(grid := Grid())
    assert grid.configs == [{"warm": True, "lr": 2.0, "server-round": 3}] * len(NODES)


class Plateau:
    def __init__(self):
        self.rounds = 0


class Own(strategy.FedAvg):
    """It has state of each usual kind, halves the rate in its config, and keeps its best round in its own loop."""

    saved: typing.ClassVar = []  # the rounds whose models it would have written to a file

    def __init__(self, log):
        super().__init__()
        self.log, self.helper, self.draws = log, Plateau(), np.random.default_rng(1)
        self.by_node, self.recent = collections.defaultdict(list), collections.deque(maxlen=2)
        self.total, self.kept = np.zeros(3), []

    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] *= 0.5
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.helper.rounds += 1
        self.made_later = getattr(self, "made_later", 0) + self.draws.normal() + np.random.normal()
        self.by_node[server_round % 2].append(server_round)
        self.recent.append(arrays.to_numpy_ndarrays()[0])
        self.total += sum(self.recent) + self.helper.rounds + self.made_later + len(self.by_node[0])
        self.log.append(server_round)
        return ArrayRecord([self.total]), metrics

    def start(self, grid, initial_arrays, num_rounds, train_config, evaluate_fn):
        def evaluate_and_keep(round_, arrays):
            if (metrics := evaluate_fn(round_, arrays))["round"] > self.best:
                self.best = metrics["round"]
                self.kept.append(round_)
                self.saved.append(round_)
            return metrics

        self.best = 0
        return super().start(grid, initial_arrays, num_rounds, train_config=train_config, evaluate_fn=evaluate_and_keep)


def test_a_strategy_of_the_users_own_gets_all_its_state_back(tmp_path, caplog):
    def run(wrap, grid=None):
        own = Own(log := [])
        return start(wrap(own), grid, train_config=ConfigRecord({"lr": 1.0})), log, own.kept

    paced = functools.partial(Paced, checkpoint=tmp_path)
    run(paced, Grid(("train", 3)))
    result, log, kept = run(paced)
    assert Own.saved == [1, 2, 3, 4]  # it took no early round for its best, with a later model
    assert (result, log, kept) == (pytest.approx(run(lambda plain: plain)[0]), [1, 2, 3, 4], [1, 2, 3, 4])
    assert [line.partition(" over")[0] for line in warnings(caplog)] == ["BoFL runs Own's own start"]


def test_a_start_that_only_passes_its_arguments_on_and_a_switch_between_strategies(tmp_path, caplog):
    class Switching(strategy.FedAvg):
        def __init__(self):
            super().__init__()
            self.now = self.first = strategy.FedAdam()
            self.later, self.mode = [strategy.FedYogi()], http.HTTPStatus.OK

        def start(self, *args, **kwargs):
            return super().start(*args, **kwargs)

        def configure_train(self, server_round, *args):
            self.now = self.later[0] if server_round == 2 else self.now
            return self.now.configure_train(server_round, *args)

        def aggregate_train(self, *args):
            return self.now.aggregate_train(*args)

    for grid in (Grid(("train", 4)), None):
        result = start(Paced(own := Switching(), checkpoint=tmp_path), grid)
    assert (result, own.now is own.later[0]) == (pytest.approx(start(Switching())), True)
    by_place = Paced(Switching(), checkpoint=tmp_path).start(Grid(), ArrayRecord(weights()), 4, 9, None, None, evaluate)
    assert by_place.evaluate_metrics_serverapp[1]["sum"] == result["evaluate_metrics_serverapp", 1, "sum"]
    assert "lack" not in caplog.text


def test_what_cannot_be_saved_is_named_once_unless_the_strategy_saves_it_itself(tmp_path, caplog):
    class Opaque(strategy.FedAvg):
        def __init__(self):
            super().__init__()
            self.lock, self.queue = threading.Lock(), iter(range(9))

        def aggregate_train(self, server_round, replies):
            return ArrayRecord([np.full(3, float(next(self.queue)))]), None

    class Explicit(Opaque):
        def state_dict(self):
            return {"left": self.queue.__length_hint__()}

        def load_state_dict(self, state):
            self.queue = iter(range(9 - state["left"], 9))

    start(Paced(Explicit(), checkpoint=tmp_path / "a"), Grid(("train", 3)))
    assert (start(Paced(Explicit(), checkpoint=tmp_path / "a"))[0], warnings(caplog)) == (3.0, [])
    assert start(Paced(Opaque(), checkpoint=tmp_path / "b"))[0] == 3.0
    (line,) = warnings(caplog)
    assert "lack strategy.lock (a lock is not plain data); strategy.queue (a range_iterator is not" in line


def test_a_constant_that_a_restart_draws_anew_is_named(tmp_path, caplog):
    for grid, projection in ((Grid(("train", 2)), np.ones(3)), (None, np.zeros(3))):
        (own := strategy.FedAvg()).projection = projection
        start(Paced(own, checkpoint=tmp_path), grid, rounds=2)
    assert warnings(caplog) == ["BoFL goes on with other values than the job began with in strategy.projection"]


def noisy(**more):
    inner = strategy.FedAvg()
    return strategy.DifferentialPrivacyServerSideFixedClipping(inner, 1.0, 1e-3, len(NODES), **more)


def test_a_program_that_seeds_itself_never_adds_the_same_noise_twice_nor_saves_what_gives_it_away(tmp_path):
    def keep(round_, arrays):
        models[round_] = arrays.to_numpy_ndarrays()[0]

    models = {}
    for grid in (Grid(("train", 2)), Grid()):
        start(Paced(noisy(), checkpoint=tmp_path), grid, rounds=2, size=2000, evaluate_fn=keep)
    assert abs(np.corrcoef(models[1] - models[0], models[2] - models[1])[0, 1]) < 0.2
    assert json.loads(zipfile.ZipFile(tmp_path / "round-000002.zip").read("checkpoint.json"))["random"] is None


def test_an_accountant_counts_each_model_that_went_out_once(tmp_path, caplog):
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting", reason="Flower 1.30 has no accountant")
    if not importlib.util.find_spec("dp_accounting"):
        lacks("dp-accounting")
    from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

    def spent(wrap, grid=None, rounds=ROUNDS):
        model = (accounting.NeighboringRelation.ADD_OR_REMOVE_ONE, accounting.SamplingMethod.NO_AMPLIFICATION)
        wrapper = noisy(accountant=RdpAccountant(accounting.PrivacyConfig(1e-5, 4, *model)))
        start(wrap(wrapper), grid, rounds)
        return wrapper.privacy_spent()

    def fill_the_disk(stage, round_):
        if round_ > 4:
            (tmp_path / "checkpoint.draft").symlink_to("/dev/full")

    paced = functools.partial(Paced, checkpoint=tmp_path)
    for kill_at in (("train", 2), ("evaluate", 3)):
        spent(paced, Grid(kill_at))
    assert spent(paced) == spent(lambda plain: plain)
    spent(paced, Grid(("evaluate", 6), before=fill_the_disk), rounds=7)  # rounds 5 and 6 go out, and are not saved
    (tmp_path / "checkpoint.draft").unlink()
    assert spent(paced, rounds=7) == spent(lambda plain: plain, rounds=9)
    assert "BoFL has no checkpoint of 2 of the models" in warnings(caplog)[-1]


def test_a_restarted_server_waits_for_the_clients_that_it_had(tmp_path):
    fit(Paced(older.FedAvg(**older_options()), checkpoint=tmp_path), ("train", 2))
    paced = Paced(older.FedAvg(**older_options()), checkpoint=tmp_path)
    server = older_server(paced, map(Proxy, NODES[:2]))
    clients, wait_for = server.client_manager(), server.client_manager().wait_for

    def connect_while_it_waits(count, *args):
        for node in NODES[len(clients) : count]:
            clients.register(Proxy(node))
        return wait_for(count, *args)

    clients.wait_for = connect_while_it_waits
    assert server.fit(2, None)[0].metrics_distributed_fit == {"fits": [(1, 4), (2, 4)]}


@pytest.mark.parametrize("given_by", ["the code", "the launcher"])
def test_each_of_a_programs_jobs_has_its_own_checkpoints(given_by, tmp_path, monkeypatch):
    def program(second_grid):
        bofl.flower.checkpoint.series.shared_series.cache_clear()  # as in a new process
        first = Paced(strategy.FedAdam(), checkpoint=tmp_path / "in code")
        second = first if given_by == "the code" else Paced(strategy.FedAdam())
        return start(first, grids[0], rounds=2), start(second, second_grid, rounds=3)

    if given_by == "the launcher":
        monkeypatch.setenv("BOFL_PACED", json.dumps({"checkpoint": str(tmp_path / "given")}))
    grids = [Grid(), Grid(("train", 3)), Grid()]
    program(grids[1])
    plain = strategy.FedAdam()
    expected = start(plain, rounds=2), start(plain if given_by == "the code" else strategy.FedAdam(), rounds=3)
    assert program(grids[2]) == tuple(map(pytest.approx, expected))
    assert [len(grid.sent) for grid in grids] == [4, 5, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["in code" if given_by == "the code" else "given"]
