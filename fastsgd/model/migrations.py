"""Model files of formats 1 and 2, as format 3 holds them. Nothing else knows the earlier formats."""

from typing import Any

from fastsgd.features.spec import Features

Document = dict[str, Any]


def migrate_features(fields: Document) -> Features:
    """A model keeps its hashing rules. Only for words did rules 1 and 2 differ."""
    fields = dict(fields)
    counts_repeats = bool(fields["text"]) and not fields.pop("distinct_words", False)
    hashed = fields["kind"] == "terms" or fields["categorical"] or fields["text"]
    return Features.from_json(fields | {"rules": 1 if counts_repeats else 2 if hashed else 3})


def migrate_document(document: Document) -> Document:
    if document["version"] >= 3:
        return document
    fields = document["features"]
    if document.get("uuids") == "text":
        fields = {"respelled": []} | fields
    features, identity = migrate_features(fields), document["hash"]
    if identity is not None and identity["rules"] in (1, 2):
        identity = identity | {"rules": features.rules}
    return document | {"features": features.to_json(), "hash": identity}
