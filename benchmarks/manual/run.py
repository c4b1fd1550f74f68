"""Finding figures in one run's results."""

from ..tables import by_rows


class Run(dict):
    def table(self, start):
        """The one table whose title starts so, as {row: {column: figure}}."""
        (found,) = (rows for title, rows in self["tables"].items() if title.startswith(start))
        return found


def excerpt(title, found, rows=None, columns=None):
    """Part of a table. `rows` and `columns` map the manual's labels to the run's.

    Either defaults to all of them, under the run's own labels.
    """
    rows = rows or {name: name for name in found}
    columns = columns or {name: name for row in found.values() for name in row}
    chosen = {
        label: {heading: found[row].get(column, "") for heading, column in columns.items()}
        for label, row in rows.items()
    }
    return by_rows(title, chosen)
