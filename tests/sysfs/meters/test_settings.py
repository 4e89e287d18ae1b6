import pytest

from bofl_sysfs import BoardError
from bofl_sysfs.meters.settings import MeterSettings


def read(tmp_path, text):
    (tmp_path / "agent.toml").write_text(text)
    return MeterSettings.from_config(tmp_path / "agent.toml")


def test_a_file_without_the_table_or_no_file_leaves_the_device_its_own_meter(tmp_path):
    assert MeterSettings.from_config(tmp_path / "agent.toml").kind == read(tmp_path, "name = 'pi'").kind == "auto"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('kind = "tapo"', "meter.kind is not valid: expected one of auto, tasmota, .*not 'tapo'"),
        ('kind = ["shelly"]', "meter.kind is not valid"),
        ('kind = "shelly"', 'the kind "shelly" needs the key address'),
        ('address = "plug"', 'meter.address is for kind = "tasmota" or "shelly", and the kind is "auto"'),
        ('adress = "plug"', "no key 'adress' in .meter.; did you mean address"),
        ('password = "secret"', "name that as password_file"),
        ('password_file = "secret"', "expected an absolute path"),
        ('address = "http://admin:secret@plug"', "a password goes in password_file"),
        ('address = "plug/cm?password=secret"', "meter.address is not valid"),
        ('address = "plug:99999"', "meter.address is not valid"),
        ('command = "read-meter secret"', "expected a list of a program and its arguments"),
        ("command = []", "meter.command is not valid"),
        ('kind = "command"\ncommand = ["read-meter"]', "needs the key covers: wall, board, package, card or"),
        ("missed_watts = -1", "expected watts from 0 to 10000, not -1"),
        ("missed_watts = nan", "meter.missed_watts is not valid"),
        ("channel = true", "meter.channel is not valid"),
        ("shunt_ohms = 100000", "expected ohms from 0.0001 to 10"),
    ],
)
def test_a_mistake_is_named_and_a_password_in_it_is_not_repeated(tmp_path, table, message):
    with pytest.raises(BoardError, match=message) as error:
        read(tmp_path, f"[meter]\n{table}")
    assert "secret" not in str(error.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("tasmota:plug-3.lab", MeterSettings("tasmota", address="plug-3.lab")),
        ("shelly:http://192.0.2.5:8080/", MeterSettings("shelly", address="192.0.2.5:8080")),
        ("shelly://[2001:db8::1]/1", MeterSettings("shelly", address="[2001:db8::1]", channel=1)),
        ("command:read-meter 'left desk'", MeterSettings("command", command=("read-meter", "left desk"))),
    ],
)
def test_an_option_names_a_plug_or_a_command(text, settings):
    assert MeterSettings.from_text(text) == settings


@pytest.mark.parametrize("text", ["192.0.2.5", "shelly:", "command:", "command:'open"])
def test_an_option_that_names_none_is_refused(text):
    with pytest.raises(BoardError, match="meter"):
        MeterSettings.from_text(text)
