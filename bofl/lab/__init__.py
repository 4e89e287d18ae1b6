"""Measures tables, and compares policies on them. It needs the extra `lab`.

`replay` runs a pacer on a table in virtual time, under `conditions` such as noise, and `trial` scores that against an
oracle. `fleet` replays many boards under one server. `training` and `sweep` run a user's own command through the agent.
`training`, `page`, `plots` and `sources` need only the extra `agent`, since `bofl proof` and `bofl pareto` use them.
"""
