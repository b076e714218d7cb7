"""Tables and pictures for people, made from plain values."""

from fastsgd.render.model_charts import Boundary
from fastsgd.render.page import facts_html
from fastsgd.render.terminal import facts_table

__all__ = ["Boundary", "facts_html", "facts_table"]
