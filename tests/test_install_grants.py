"""What scripts/install adds to the unit for each kind of machine. tests/installs runs the same under systemd."""

import runpy

import pytest

from bofl_sysfs import RealFiles
from rigs import REPOSITORY, put

grants = runpy.run_path(str(REPOSITORY / "scripts/install-grants"))["grants"]


def granted(root):
    return [line for text in grants(RealFiles(root)) for line in text.splitlines() if line.startswith(("Dev", "Cap"))]


def test_a_card_is_allowed_under_both_names_of_its_group_and_never_on_a_jetson(tmp_path):
    put(tmp_path, "/sys/bus/pci/drivers/nvidia", bind="")
    assert granted(tmp_path) == []
    put(tmp_path, "/sys/bus/pci/drivers/nvidia/0000:01:00.0", vendor="0x10de")
    groups = [f"DeviceAllow={name} rwm" for name in ("/dev/nvidiactl", "char-nvidia", "char-nvidia-frontend")]
    assert {"CapabilityBoundingSet=CAP_SYS_ADMIN", "DevicePolicy=closed", *groups} <= set(granted(tmp_path))
    put(tmp_path, "/etc", nv_tegra_release="# R38")
    assert granted(tmp_path) == []


@pytest.mark.parametrize("mailboxes", [["vcio"], ["vcio", "vcio_gencmd"]])
def test_a_pi_gets_only_the_narrowest_mailbox_that_it_has(tmp_path, mailboxes):
    put(tmp_path, "/sys/firmware/devicetree/base", compatible="raspberrypi,5-model-b\0brcm,bcm2712")
    put(tmp_path, "/dev", **dict.fromkeys(mailboxes, ""))
    assert granted(tmp_path) == [f"DeviceAllow=/dev/{mailboxes[-1]} r"]
