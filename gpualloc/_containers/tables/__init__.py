"""`Dict`, `Set` and `Index`: three faces of one hash table, which grows in the middle of a kernel.

`slots` has the table itself, `gates` what lies before it, `work` the calls that kernels make, and
`moving` the growth. The other files are for the host.
"""
