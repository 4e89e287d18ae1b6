"""Questions to a Raspberry Pi's firmware, put through its mailbox as `vcgencmd` puts them.

The driver reads each answer as if it were a file, such as /dev/vcio/get_throttled. So a bundle, a copy under --root and
the emulator hold the answers like any other file.
"""

import ctypes
import errno
import os
import struct

FIRMWARE = "/dev/vcio"
COMMANDS_ONLY = "/dev/vcio_gencmd"  # on newer kernels: the same mailbox, without its other powers
PROPERTY_IOCTL = 0xC000_6400 | ctypes.sizeof(ctypes.c_char_p) << 16  # _IOWR(100, 0, char *)
COMMAND_TAG, TEXT_BYTES = 0x0003_0080, 1024
# Its size, a request code, the tag, the text's room and length, the firmware's error, the text, and the closing tag.
_MESSAGE = struct.Struct(f"=6I{TEXT_BYTES}sI")
_libc = ctypes.CDLL(None, use_errno=True)  # fcntl.ioctl would hold every thread up while the firmware answers


def ask_firmware(command: str) -> str:
    """What `vcgencmd` prints for a command. Raises OSError if there is no mailbox, or the firmware refuses."""
    request = _MESSAGE.pack(_MESSAGE.size, 0, COMMAND_TAG, TEXT_BYTES, 0, 0, command.encode(), 0)
    message = ctypes.create_string_buffer(request, len(request))
    mailbox = os.open(COMMANDS_ONLY if os.path.exists(COMMANDS_ONLY) else FIRMWARE, os.O_RDONLY)
    try:
        if _libc.ioctl(mailbox, ctypes.c_ulong(PROPERTY_IOCTL), message) < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
    finally:
        os.close(mailbox)
    *_, refused, text, _ = _MESSAGE.unpack(message.raw)
    answer: str = text.partition(b"\0")[0].decode(errors="replace").strip()
    if refused:
        raise OSError(errno.ENOTSUP, f"the firmware answers {answer!r}")
    return answer
