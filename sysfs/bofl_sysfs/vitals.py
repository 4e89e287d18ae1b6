"""What a board shows of itself: power by rail, clocks, GPU load and temperature. It only reads."""

from __future__ import annotations

import contextlib
from typing import Any

from bofl_sysfs.board import Board, gpu_nodes
from bofl_sysfs.files import BoardError, Files, read_numbers
from bofl_sysfs.power import find_rails
from bofl_sysfs.throttling import Throttling


class Vitals:
    def __init__(self, files: Files) -> None:
        self._files, self._rails, self._throttling = files, find_rails(files), Throttling(files)
        self._board: Board | None = None
        self._load_paths: list[str] = []

    def read(self, board: Board) -> dict[str, Any]:
        """A figure that cannot be read is None."""
        if board is not self._board:  # a GPU can appear after its first use
            self._board, self._load_paths = board, [f"{node}/device/load" for node in gpu_nodes(self._files)]
        rails, watts = {}, None
        for name, rail in self._rails.items():
            with contextlib.suppress(BoardError):
                rails[name] = round(rail.watts(self._files), 3)
        with contextlib.suppress(BoardError):
            if rails.keys() >= set(board.profile.total_rails):
                watts = round(sum(rails[name] for name in board.profile.total_rails), 3)
            elif board.sensor is not None:
                watts = board.sensor.watts()
        loads = [per_mille for path in self._load_paths for per_mille in read_numbers(self._files, path)]
        return {
            "watts": watts if watts and watts > 0 else None,
            "rails": rails,
            **{f"{domain}_hz": hz for domain, hz in board.current_clocks().items()},
            "gpu_percent": max(loads) / 10 if loads else None,
            "celsius": self._throttling.hottest_celsius(),
        }
