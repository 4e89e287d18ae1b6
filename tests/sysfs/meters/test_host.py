"""INA2xx monitors, batteries and a Pi's PMIC, and which of its meters a machine uses."""

import pytest

from bofl_sysfs import BoardError
from bofl_sysfs.meters import battery, host, hwmon, pmic, rapl
from bofl_sysfs.meters.choice import MeterChoice
from rigs import put

ADC = """\
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=10.87674000A
  DDR_VDDQ_A current(4)=0.00000000A
  DDR_VDDQ_V volt(12)=0.60000000V
  VDD_CORE_V volt(15)=0.89745940V
   3V3_SYS_V volt(9)=3.30000000V
     EXT5V_V volt(24)=5.10000000V
      BATT_V volt(25)=3.00000000V"""


def used(files):
    return MeterChoice().pick(lambda: host.find_meters(files), host.FIX)


def monitor(files, number=2, **values):
    values = {"name": "ina219", "power1_input": 50_000_000, "shunt_resistor": 10_000, **values}
    put(files.root, f"{hwmon.HWMON}/hwmon{number}", **values)
    put(files.root, f"/sys/bus/i2c/devices/1-004{number}/hwmon/hwmon{number}")


def supply(files, name, **values):
    put(files.root, f"{battery.SUPPLIES}/{name}", **{"type": "Battery", "status": "Discharging", **values})


def test_a_machine_without_a_meter_is_told_how_to_add_one(files):
    put(files.root, f"{hwmon.HWMON}/hwmon0", name="rpi_volt", in0_lcrit_alarm=0)
    supply(files, "hidpp_battery_0", scope="Device", power_now=50_000)
    with pytest.raises(BoardError, match="the device has none; name a smart plug"):
        used(files)


@pytest.mark.parametrize("label", [{}, {"label": "VDD_CPU"}])
def test_a_monitor_on_an_unknown_rail_is_not_the_boards_total(files, label):
    monitor(files, shunt_resistor=100_000, **label)
    with pytest.raises(BoardError, match=r'ina219 at 1-0042 is not known to be on the board.*sensor = "1-0042"'):
        used(files)
    assert [rail.watts() for rail in host.find_rails(files).values()] == [50]


def test_a_monitor_on_the_input_goes_first_once_its_shunt_is_known(files):
    put(files.root, f"{rapl.POWERCAP}/intel-rapl:0", name="package-0", energy_uj=1)
    supply(files, "BAT0", power_now=9_000_000)
    monitor(files, label="vdd-in")
    assert used(files).covers == "package"
    put(files.root, f"{hwmon.HWMON}/hwmon2/device/of_node", **{"shunt-resistor": "\0\0'\x10"})
    assert (used(files).covers, used(files).watts()) == ("board", 50)


def test_the_drivers_default_shunt_is_not_believed_and_the_owners_corrects_it(files):
    monitor(files)
    with pytest.raises(BoardError, match="give it as shunt_ohms"):
        hwmon.chosen_meter(files, None, None).watts()
    assert hwmon.chosen_meter(files, None, shunt_ohms=0.1).watts() == pytest.approx(5)


def test_one_of_several_monitors_must_be_named_and_one_that_averages_long_is_slow(files):
    monitor(files)
    monitor(files, 3, name="ina226", shunt_resistor=2000, power1_input=7_000_000, update_interval=563)
    with pytest.raises(BoardError, match="there are ina219 at 1-0042, ina226 at 1-0043"):
        hwmon.chosen_meter(files, None, None)
    meter = hwmon.chosen_meter(files, "1-0043", None)
    assert (meter.name, meter.watts(), meter.period_seconds) == ("INA226", 7, 0.563)


def test_discharging_batteries_add_up_whatever_their_files_and_sign(files):
    supply(files, "BAT0", power_now=9_000_000)
    supply(files, "BAT1", current_now=-500_000, voltage_now=12_000_000)
    supply(files, "BAT2", status="Not charging", power_now=1_000_000)
    supply(files, "AC", type="Mains", online=0)
    assert used(files).watts() == 15


@pytest.mark.parametrize(
    ("name", "change"),
    [("BAT0", {"status": "Charging"}), ("BAT0", {"status": "Full"}), ("usb", {"type": "USB", "online": 1})],
)
def test_a_battery_is_no_meter_once_plugged_in_even_if_it_still_discharges(files, name, change):
    supply(files, "BAT0", power_now=9_000_000)
    meter = battery.Battery(files)
    assert meter.fetch() == 9
    supply(files, name, **change)
    with pytest.raises(BoardError, match=r"charger is plugged in|no battery is discharging"):
        meter.fetch()


def test_the_pmics_rails_are_paired_by_name_and_its_input_has_no_current(files):
    put(files.root, "/dev/vcio", pmic_read_adc=ADC)
    assert pmic.Pmic(files).watts() == pytest.approx(10.87674 * 0.8974594 + 0.33)


@pytest.mark.parametrize("text", [ADC[: ADC.index("   3V3_SYS_V")], 'error=1 error_msg="Command not registered"', None])
def test_an_answer_that_is_cut_short_or_missing_is_no_reading(files, text):
    put(files.root, "/dev/vcio", **({"pmic_read_adc": text} if text else {}))
    with pytest.raises(BoardError, match="PMIC"):
        pmic.Pmic(files).check()
