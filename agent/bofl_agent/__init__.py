"""The daemon, `bofl-agent`: the only part of BoFL that writes clocks. It never imports torch."""
