"""Strategies that need every reply get from `Paced` what they would have got from Flower, with any deadline."""

import functools
import importlib.util
import time

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as older
from flwr.serverapp import strategy

from bofl.flower import Paced
from flower.in_process import Grid, Proxy, older_server
from rigs import lacks

NODES, DEADLINE, LATE_SECONDS = (2, 3, 4, 5), 0.01, 0.7
FIXED = {"noise_multiplier": 1.0, "clipping_norm": 100.0, "num_sampled_clients": 4}
ADAPTIVE = {
    "noise_multiplier": 1.0,
    "initial_clipping_norm": 100.0,
    "clipped_count_stddev": 1,
    "num_sampled_clients": 4,
}
WRAPPERS = {
    "ServerSideFixedClipping": (FIXED, []),
    "ClientSideFixedClipping": (FIXED, [fixedclipping_mod]),
    "ServerSideAdaptiveClipping": (ADAPTIVE, []),
    "ClientSideAdaptiveClipping": (ADAPTIVE, [adaptiveclipping_mod]),
}


def private(name, **more):
    inner = strategy.FedAvg(fraction_evaluate=0)
    return getattr(strategy, f"DifferentialPrivacy{name}")(inner, **WRAPPERS[name][0], **more)


def trained(chosen, mods=(), late_seconds=LATE_SECONDS, size=8, rounds=2, **options):
    """The weights, when two nodes of four are late."""
    grid = Grid(NODES, mods)
    grid.delays = dict.fromkeys(NODES[2:], late_seconds)
    np.random.seed(0)
    return chosen.start(grid, ArrayRecord([np.zeros(size)]), rounds, **options).arrays.to_numpy_ndarrays()[0]


@pytest.mark.parametrize("name", WRAPPERS)
def test_central_privacy_gives_the_same_model_with_late_nodes(name, caplog):
    paced, mods = Paced(private(name), DEADLINE), WRAPPERS[name][1]
    assert trained(paced, mods) == pytest.approx(trained(private(name), mods))
    assert (paced.report.total.lost, paced.report.total.past_deadline >= 4) == (0, True)
    assert sum("leaves no late reply out: DifferentialPrivacy" in line for line in caplog.messages) == 1


@pytest.mark.parametrize("name", ["ServerSideFixedClipping", "ClientSideFixedClipping"])
def test_an_accountant_counts_every_round_and_discards_none(name):
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting", reason="Flower 1.30 has no accountant")
    if not importlib.util.find_spec("dp_accounting"):
        lacks("dp-accounting")
    from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

    model = (accounting.NeighboringRelation.ADD_OR_REMOVE_ONE, accounting.SamplingMethod.NO_AMPLIFICATION)
    plain, wrapped = (private(name, accountant=RdpAccountant(accounting.PrivacyConfig(1e-5, 4, *model))) for _ in "ab")
    mods = WRAPPERS[name][1]
    assert trained(Paced(wrapped, DEADLINE), mods) == pytest.approx(trained(plain, mods))
    assert (wrapped.privacy_spent(), wrapped.privacy_spent().num_releases) == (plain.privacy_spent(), 2)


@pytest.mark.parametrize("options", [{"deadline": DEADLINE}, {}], ids=["deadline", "auto"])
def test_replies_that_miss_even_flowers_own_timeout_leave_the_others_enough_noise(options):
    wrapper = private("ServerSideFixedClipping")
    weights = trained(Paced(wrapper, **options), late_seconds=1e6, size=10_000, rounds=1, timeout=0.1)
    assert weights.std() == pytest.approx(1.0 * 100 / 2, rel=0.05)
    assert (wrapper.num_sampled_clients, "aggregate_train" in vars(wrapper)) == (4, False)


def test_a_wrapper_is_found_inside_one_of_the_users_own_and_under_stragglers():
    class Outer(strategy.FedAvg):
        def __init__(self):
            super().__init__(fraction_evaluate=0)
            self.base = private("ServerSideFixedClipping")
            self.configure_train, self.aggregate_train = self.base.configure_train, self.base.aggregate_train

    assert trained(Paced(Outer(), stragglers=0.9), late_seconds=2) == pytest.approx(trained(Outer()))


def test_a_rule_against_malicious_nodes_keeps_its_honest_majority():
    krum = functools.partial(strategy.MultiKrum, fraction_evaluate=0, num_malicious_nodes=1, num_nodes_to_select=4)
    assert trained(Paced(krum(), DEADLINE)) == pytest.approx([7.0] * 8)


def fedavg(**options):
    return older.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([np.zeros(8)]), **options)


def older_private(name, inner=fedavg):
    return getattr(older, f"DifferentialPrivacy{name}")(inner(), **WRAPPERS[name][0])


def trained_by_older(chosen):
    late, bits = functools.partial(time.sleep, 0.3), {"norm_bit": True, "dpfedavg_norm_bit": True}
    server = older_server(chosen, [Proxy(node, late if node in NODES[2:] else list, bits) for node in NODES])
    np.random.seed(0)
    server.fit(2, None)
    return parameters_to_ndarrays(server.parameters)[0]


OLDER = {
    **{name: functools.partial(older_private, name) for name in WRAPPERS},
    "DPFedAvgFixed": lambda: older.DPFedAvgFixed(fedavg(), 4, 100.0),
    "DPFedAvgAdaptive": lambda: older.DPFedAvgAdaptive(fedavg(), 4, clip_count_stddev=1.0),
    "no failures": lambda: fedavg(accept_failures=False),
}


@pytest.mark.parametrize("make", OLDER.values(), ids=OLDER)
def test_an_older_strategy_that_discards_a_round_with_a_failure_still_trains(make):
    weights = trained_by_older(Paced(make(), DEADLINE))
    assert (weights == pytest.approx(trained_by_older(make())), weights.all()) == (True, True)


def test_an_older_wrapper_around_paced_keeps_its_guarantee_too():
    around = older_private("ServerSideFixedClipping", lambda: Paced(fedavg(), DEADLINE))
    assert trained_by_older(around) == pytest.approx(trained_by_older(older_private("ServerSideFixedClipping")))
