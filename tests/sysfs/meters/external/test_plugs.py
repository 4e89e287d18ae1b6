import pytest

import plug_rigs
from bofl_sysfs.meters.external import NoReadingError
from bofl_sysfs.meters.external.plugs import Shelly, Tasmota
from plug_rigs import PASSWORD, FirstShelly, LaterShelly

SWITCH = {"apower": 428.5, "aenergy": {"total": 3405.06, "by_minute": [7148.092, 0, 0]}}
PLUGS = [
    (Tasmota, lambda password: plug_rigs.Tasmota(428.5, password)),
    (Shelly, lambda password: FirstShelly("meters", [{"power": 428.5}], password)),
    (Shelly, lambda password: LaterShelly({"switch:0": SWITCH}, password)),
]


def watts(kind, plug, channel=None, password=""):
    return kind(plug.address, channel, "admin").watts(password.encode())


@pytest.mark.parametrize(
    ("power", "channel", "wanted"),
    [(23, None, 23), (23.63, 0, 23.63), ([23.63, 67.17], 0, 23.63), ([23.63, 67.17], 1, 67.17)],
)
def test_tasmotas_power_is_a_whole_number_a_decimal_or_a_list(power, channel, wanted):
    with plug_rigs.Tasmota(power) as plug:
        assert watts(Tasmota, plug, channel) == wanted


@pytest.mark.parametrize("channel", [None, 2])
def test_among_several_outlets_none_is_guessed(channel):
    with plug_rigs.Tasmota([23.63, 67.17]) as plug, pytest.raises(NoReadingError, match="channels 0, 1: set channel"):
        watts(Tasmota, plug, channel)


@pytest.mark.parametrize("part", ["meters", "emeters"])
def test_a_first_shellys_power_does_not_depend_on_the_unit_of_its_total(part):
    with FirstShelly(part, [{"power": 1.0}, {"power": 61.25, "is_valid": True, "total": 5439}]) as plug:
        assert watts(Shelly, plug, channel=1) == 61.25


@pytest.mark.parametrize(
    "parts",
    [{"switch:0": SWITCH}, {"pm1:0": SWITCH}, {"switch:0": {"output": True}, "em1:1": {"act_power": 428.5}}],
)
def test_a_later_shellys_power_is_in_watts_and_never_its_energy_of_a_minute(parts):
    with LaterShelly(parts) as plug:
        assert watts(Shelly, plug) == 428.5


@pytest.mark.parametrize(
    ("meters", "cause"), [([], "does not measure power"), ([{"power": 5, "is_valid": False}], "not valid")]
)
def test_a_shelly_without_a_sound_reading_says_so(meters, cause):
    with FirstShelly("meters", meters) as plug, pytest.raises(NoReadingError, match=cause):
        watts(Shelly, plug)


@pytest.mark.parametrize("refusal_status", [200, 401])
@pytest.mark.parametrize(("kind", "start"), PLUGS)
def test_the_password_opens_a_plug_and_a_wrong_or_missing_one_is_named(kind, start, refusal_status):
    with start(PASSWORD) as plug:
        plug.refusal_status = refusal_status
        assert watts(kind, plug, password=PASSWORD) == 428.5
        for password, cause in [("", "asks for a password"), ("wrong", "refuses the user or the password")]:
            with pytest.raises(NoReadingError, match=cause):
                watts(kind, plug, password=password)


def test_a_shelly_is_asked_once_for_each_reading_and_a_stale_nonce_loses_none():
    with LaterShelly({"switch:0": SWITCH}, PASSWORD) as plug:
        (shelly := Shelly(plug.address, None, "admin")).watts(PASSWORD.encode())
        plug.paths.clear()
        assert [shelly.watts(PASSWORD.encode()) for _ in range(3)] == [428.5] * 3
        assert (plug.paths, plug.nonces) == (["/rpc/Switch.GetStatus?id=0"] * 3, 1)
        plug.nonces += 1
        assert shelly.watts(PASSWORD.encode()) == 428.5


def test_neither_a_redirect_nor_a_proxy_is_followed(monkeypatch):
    with plug_rigs.Tasmota(5) as plug, plug_rigs.Tasmota(6) as other:
        monkeypatch.setenv("http_proxy", f"http://{other.address}")
        monkeypatch.setenv("no_proxy", "")
        plug.answer = lambda request: request.reply(307, {}, {"Location": f"http://{other.address}{request.path}"})
        with pytest.raises(NoReadingError, match="a redirect, which is not followed"):
            watts(Tasmota, plug, password=PASSWORD)
        assert other.paths == []


def endless(request):
    request.reply(200, b"")
    while True:
        request.wfile.write(b" " * 4096)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (endless, "more than 65536 bytes"),
        (lambda request: None, "hangs up without an answer"),
        (lambda request: request.wfile.write(request.path.encode()), "cannot be asked in HTTP"),
        (lambda request: request.reply(200, request.path.encode()), "other than a plug's JSON"),
        (lambda request: request.reply(200, b"[" * 60_000), "other than a plug's JSON"),
        (lambda request: request.reply(200, {"StatusSNS": {"Time": request.path}}), "does not measure power"),
        (lambda request: request.reply(200, {"StatusSNS": {"ENERGY": {"Power": request.path}}}), "no number of watts"),
        (lambda request: request.reply(200, b'{"StatusSNS": {"ENERGY": {"Power": NaN}}}'), "no number of watts"),
    ],
)
def test_a_strange_answer_is_refused_and_never_quoted(answer, cause):
    with plug_rigs.Tasmota(5) as plug:
        plug.answer = answer
        with pytest.raises(NoReadingError, match=cause) as error:
            watts(Tasmota, plug, password="secret")
    assert "secret" not in str(error.value)
