"""Private. Sweeps that outlive the command that started them: on a cluster, or detached on this machine.

Either way the command packs a `request`, `job` runs it, and `follow` relays its log. For a cluster, `agent`
runs errands on the head and `transfer` keeps a mirror of OUT on the laptop.
"""
