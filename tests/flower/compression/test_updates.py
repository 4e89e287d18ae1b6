"""The codecs on whole models, with no Flower."""

import struct
import tracemalloc

import numpy as np
import pytest

from bofl.flower.compression import BYTES_A_WEIGHT, Ask, MalformedUpdate
from bofl.flower.compression.updates import MAGIC, pack_update, unpack_update

SIZE = 10_003  # neither whole blocks nor whole bytes of places
CODECS = pytest.mark.parametrize("codec", ["int8", "topk"])
HEADER, PLACES = 11, 1251  # bytes


def normal(seed, scale=1.0, size=SIZE, dtype=np.float32):
    return (scale * np.random.default_rng(seed).normal(size=size)).astype(dtype)


def carried(ask, sent, reply, kept=None):
    """The model that the server gets."""
    packed = pack_update(ask, sent, reply, {} if kept is None else kept)
    return {**reply, **unpack_update(sent, {**reply, **packed.arrays})}


def norm(array):
    return np.linalg.norm(array.astype(np.float64))


def test_int8_is_off_by_a_hundredth_of_the_update_however_large_the_weights():
    base, update = normal(0, 100.0, (100, 101)), normal(1, 0.1, (100, 101))
    got = carried(Ask("int8"), {"w": base}, {"w": np.asfortranarray(base + update)})["w"]
    assert 0 < norm(got - base - update) < 0.01 * norm(update)


def test_topk_sends_the_largest_quarter_and_leaves_the_rest_as_it_was_sent():
    base, update = normal(0), normal(1, 0.1)
    got = carried(Ask("topk"), {"w": base}, {"w": base + update})["w"]
    largest = np.sort(np.argsort(-abs(update))[:2501])
    assert np.array_equal(np.flatnonzero(got != base), largest)
    assert (got - base)[largest] == pytest.approx(update[largest], rel=0.03)


@CODECS
@pytest.mark.parametrize("update", [normal(1, 0.1), 0.0, 0.5], ids=["random", "frozen", "ties"])
def test_the_size_is_known_beforehand(codec, update):
    base = np.ones(SIZE, np.float32)
    packed = pack_update(Ask(codec), {"w": base}, {"w": base + update}, {})
    assert packed.arrays["w"].nbytes == pytest.approx(SIZE * BYTES_A_WEIGHT[codec] + HEADER, abs=4)
    assert (packed.weights, packed.saved_bytes) == (SIZE, 4 * SIZE - packed.arrays["w"].nbytes)


@CODECS
def test_a_clipped_update_stays_clipped(codec):
    rounded_up = np.tile(np.float32([127, *[0.51] * 99]), 100)
    for update in (rounded_up, normal(0, 1e-42), *(normal(seed, 10.0 ** (seed - 10)) ** 3 for seed in range(20))):
        got = carried(Ask(codec), {"w": np.zeros_like(update)}, {"w": update})["w"]
        assert norm(got) <= norm(update)


def rounds_of_topk(updates, follows=lambda number: str(number - 1), name=str):
    model, kept = np.zeros(SIZE, np.float32), {}
    for number, update in enumerate(updates):
        model = carried(Ask("topk", name(number), follows(number)), {"w": model}, {"w": model + update}, kept)["w"]
    return model, kept


def test_error_feedback_delivers_in_the_end_what_topk_left_out():
    update = normal(0)
    model, kept = rounds_of_topk([update] + [0] * 4)
    assert norm(model - update) < 0.02 * norm(update)
    assert sum(map(len, kept.values())) < 1.01 * SIZE, "the residual takes a byte for each weight"


@pytest.mark.parametrize("follows", [None, "another job's"])
def test_the_residual_of_an_update_that_was_not_used_is_dropped(follows):
    assert np.count_nonzero(rounds_of_topk([normal(0), 0], lambda _: follows)[0]) == 2501


def test_with_no_name_nothing_is_kept():
    model, kept = rounds_of_topk([normal(0), 0], name=lambda _: None)
    assert (np.count_nonzero(model), kept) == (2501, {})


def test_a_change_to_int8_delivers_the_residual():
    model, kept = rounds_of_topk([normal(0)])
    model = carried(Ask("int8", "1", "0"), {"w": model}, {"w": model}, kept)["w"]
    assert (norm(model - normal(0)) < 0.02 * norm(normal(0)), kept) == (True, {})


def test_a_residual_is_not_added_to_an_array_that_has_changed_its_shape():
    _, kept = rounds_of_topk([normal(0)])
    wider = {"w": normal(1, size=2 * SIZE)}
    assert np.array_equal(carried(Ask("topk", "1", "0"), wider, wider, kept)["w"], wider["w"])


@CODECS
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_variances_never_go_below_zero(codec, dtype):
    variances, kept = abs(normal(0, dtype=dtype)) ** 4, {}
    for number in range(1, 12):
        reply = variances * (normal(number) > -0.5) * dtype(0.9)
        variances = carried(Ask(codec, str(number), str(number - 1)), {"v": variances}, {"v": reply}, kept)["v"]
        assert (variances.min() >= 0, variances.dtype) == (True, dtype)


@CODECS
def test_a_reply_keeps_its_own_type_where_the_server_holds_a_wider_one(codec):
    sent = normal(0, dtype=np.float64)
    got = carried(Ask(codec), {"w": sent}, {"w": sent.astype(np.float32)})["w"]
    assert (got.dtype, np.array_equal(got, sent.astype(np.float32))) == (np.float32, True)


WHOLE = {
    "batch normalisation": (abs(normal(0, size=2048)), abs(normal(1, size=2048))),
    "a count": (np.array(3.0), np.array(4)),
    "integers": (np.arange(SIZE), np.arange(SIZE) + 1),
    "integers that the server averaged": (np.arange(SIZE) / 1, np.arange(SIZE)),
    "bfloat16": (np.zeros(SIZE, "V2"), np.ones(SIZE, np.uint16).view("V2")),
    "a difference": (normal(0), normal(1, 0.01)),
    "a diverged model": (normal(0), np.where(np.arange(SIZE) == 7, np.float32("nan"), normal(0))),
    "a mask": (np.full(SIZE, -np.inf), np.full(SIZE, -np.inf)),
    "near float16's limit": (np.full(SIZE, 65000, np.float16), np.full(SIZE, 65504, np.float16)),
}


@CODECS
def test_what_a_codec_would_spoil_goes_whole_beside_the_weights(codec):
    sent, reply = ({"w": normal(0), **{name: pair[side] for name, pair in WHOLE.items()}} for side in (0, 1))
    assert list(pack_update(Ask(codec), sent, {**reply, "control variate": normal(2)}, {}).arrays) == ["w"]


def test_a_reply_that_is_another_model_goes_whole():
    sent = {0: normal(0), 1: normal(1, size=5)}
    assert pack_update(Ask("int8"), sent, {0: normal(2), 1: normal(3)}, {}) == ({}, 0, 0)


def put(data, at, new):
    return data[:at] + new + data[at + len(new) :]


DAMAGE = {
    "cut short": ("int8", lambda data: data[:-1], "take 10043 bytes"),
    "too long": ("int8", lambda data: data + bytes(10**6), "take 10043 bytes"),
    "only the magic": ("int8", lambda data: MAGIC, "header"),
    "no magic": ("int8", lambda data: data[1:], "its shape"),
    "an unknown codec": ("int8", lambda data: put(data, 5, b"\x09"), "unknown"),
    "a huge type": ("int8", lambda data: put(data, 6, b"\xff"), "unknown"),
    "another base": ("int8", lambda data: put(data, 7, b"abcd"), "another array"),
    "a NaN scale": ("int8", lambda data: put(data, HEADER, struct.pack("<f", np.nan)), "scale"),
    "a negative scale": ("topk", lambda data: put(data, HEADER + PLACES, struct.pack("<f", -1)), "scale"),
    "an overflow": ("int8", lambda data: put(data, HEADER, struct.pack("<f", 3e38)), "not finite"),
    "a place past the end": ("topk", lambda data: put(data, HEADER + PLACES - 1, b"\x01"), "place 10007"),
    "more places than numbers": ("topk", lambda data: put(data, HEADER, b"\xff" * 1000), "numbers take"),
    "no places": ("topk", lambda data: data[: HEADER + 9], "only 9"),
}


@pytest.mark.parametrize(("codec", "damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_a_malformed_update_is_refused_with_its_cause(codec, damage, words):
    sent = {"w": normal(0)}
    data = pack_update(Ask(codec), sent, {"w": sent["w"] + normal(1, 0.1)}, {}).arrays["w"].tobytes()
    with pytest.raises(MalformedUpdate, match=f"array w: .*{words}"):
        unpack_update(sent, {"w": np.frombuffer(damage(data), np.uint8)})


def test_an_update_cannot_unpack_into_more_than_was_sent():
    sent = {"w": normal(0)}
    packed = pack_update(Ask("topk"), sent, sent, {}).arrays["w"]
    bomb = {"w": packed, **dict.fromkeys(range(1000), packed)}
    tracemalloc.start()
    with pytest.raises(MalformedUpdate, match="no such array"):
        unpack_update(sent, bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * sent["w"].nbytes


@CODECS
def test_random_damage_gives_a_sound_model_or_a_refusal(codec):
    sent, draw, refused = {"w": normal(0)}, np.random.default_rng(0), 0
    sound = pack_update(Ask(codec), sent, {"w": sent["w"] + normal(1, 0.1)}, {}).arrays["w"]
    for _ in range(200):
        data = sound.copy()
        data[draw.integers(0, HEADER + PLACES + 40, 3)] = draw.integers(0, 256, 3)
        try:
            got = unpack_update(sent, {"w": data})["w"]
            assert (got.shape, np.isfinite(got).all()) == ((SIZE,), True)
        except MalformedUpdate:
            refused += 1
    assert refused
