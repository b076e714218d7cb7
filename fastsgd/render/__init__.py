"""Tables and pictures for people, made from plain values."""
