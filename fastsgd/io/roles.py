"""What the user says about the columns."""

from dataclasses import dataclass
from typing import Literal

Column = str | int
Held = Literal["flag", "number", "float32", "date", "time", "duration"]  # what a column's values stand for


@dataclass(frozen=True)
class Roles:
    """A `Dataset`'s options that name columns. A column goes by name, or by position."""

    label: Column | None = None
    weight: Column | None = None
    features: tuple[Column, ...] | None = None
    ignore: tuple[Column, ...] = ()
    numeric: tuple[Column, ...] = ()
    categorical: tuple[Column, ...] = ()
    text: tuple[Column, ...] = ()
    separate_labels: bool = False  # whether labels come from `y`

    @property
    def names(self) -> list[str]:
        """Every name mentioned, which helps a text reader to find the header."""
        columns = (
            self.label,
            self.weight,
            *(self.features or ()),
            *self.ignore,
            *self.numeric,
            *self.categorical,
            *self.text,
        )
        return [
            str(column)
            for column in columns
            if isinstance(column, str) and not column.lstrip("-").isdecimal()
        ]
