"""`collect`: the library runs a user's function for each row, and gathers what it appends.

A call makes four launches. The first runs the rows (`groups`). Each lane holds its row's items in
shared memory (`stage`), and spills them to memory that another warp takes from the heap (`supply`).
The second adds up the lengths (`ordering`), the third copies the items to their places (`packing`,
`windows`),
and the last gives the memory back (`ending`). They share the call's `books`.
"""
