"""What strategies share: the handle, the report, and the operations made from malloc and free."""
