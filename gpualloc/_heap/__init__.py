"""`Heap`, and the host's other ways into one."""
