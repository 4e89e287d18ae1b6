"""The mailbox's messages, against a stand-in for the kernel's ioctl that reads them word by word."""

import ctypes
import types

import pytest

from bofl_sysfs import RealFiles, videocore


@pytest.fixture
def mailbox(tmp_path, monkeypatch):
    (tmp_path / "vcio_gencmd").touch()
    monkeypatch.setattr(videocore, "COMMANDS_ONLY", str(tmp_path / "vcio_gencmd"))


def firmware(descriptor, request, message):
    words = ctypes.cast(message, ctypes.POINTER(ctypes.c_uint32))
    assert (request.value, words[:6], words[262]) == (0xC0086400, [1052, 0, 0x30080, 1024, 0, 0], 0)
    known = ctypes.string_at(ctypes.addressof(message) + 24) == b"measure_clock arm"
    answer = b"frequency(0)=1500012800\0" if known else b'error=1 error_msg="Command not registered"\0'
    ctypes.memmove(ctypes.addressof(message) + 24, answer, len(answer))
    words[5] = 0 if known else 0xFFFFFFFF
    return 0


def test_an_answer_reads_as_a_file_and_a_refusal_as_an_error(mailbox, monkeypatch):
    monkeypatch.setattr(videocore, "_libc", types.SimpleNamespace(ioctl=firmware))
    assert RealFiles().read("/dev/vcio/measure_clock arm") == "frequency(0)=1500012800"
    with pytest.raises(OSError, match="Command not registered"):
        RealFiles().read("/dev/vcio/pmic_read_adc")


def test_a_file_that_is_no_mailbox_gives_the_kernels_error(mailbox):
    with pytest.raises(OSError, match="Inappropriate ioctl"):
        RealFiles().read("/dev/vcio/get_throttled")
