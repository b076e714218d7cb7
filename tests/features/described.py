"""A scorer written from docs/reference/model-file.md alone."""

import collections
import itertools
import json
import zoneinfo

import numpy as np
from sklearn.utils import murmurhash3_32

from tests.features.described_text import describe_text


def described_margins(file, table):
    arrays = np.load(file)
    document, sparse = json.loads(arrays["fastsgd.json"]), arrays["weights/sparse"]
    features = document["features"]
    if document["version"] < 3:
        centre, fill = arrays["scaling/centre"], np.nan_to_num(arrays["scaling/mean"])
        rules, slots = 2 if features.get("distinct_words") else 1, range(features["slots"])
    else:
        centre, fill, rules = arrays["weights/centre"], arrays["weights/fill"], features["rules"]
        slots = arrays["weights/slots"].tolist()
    w = collections.defaultdict(lambda: np.zeros(len(sparse)), zip(slots, sparse.T, strict=True))
    ngrams = {own["column"]: (own["words"], own["characters"]) for own in features.get("ngrams", [])}
    sizes = [len(curve["knots"]) for curve in features.get("curves", [])]
    sizes += [
        {"hour": 24, "weekday": 7, "month": 12}[cycle["unit"]] for cycle in features.get("calendar", [])
    ]
    hashed = features["slots"] - sum(sizes)

    def murmur(data, seed):
        return murmurhash3_32(data, seed, positive=True)

    def margin(row):
        total, firsts = arrays["weights/offset"].copy(), iter(hashed + np.cumsum([0, *sizes]))
        for curve in features.get("curves", []):
            first, value, knots = next(firsts), row[curve["column"]], curve["knots"]
            if value is not None:
                total += [
                    np.interp(value, knots, own)
                    for own in np.transpose([w[first + at] for at in range(len(knots))])
                ]
                row[curve["column"]] = np.interp(value, knots, curve["inputs"])
        for cycle in features.get("calendar", []):
            first, time = next(firsts), row[cycle["column"]]
            if time is not None:
                time = time.astimezone(zoneinfo.ZoneInfo(cycle["zone"])) if cycle["zone"] else time
                level = time.weekday() if cycle["unit"] == "weekday" else getattr(time, cycle["unit"])
                total += w[first + level - (cycle["unit"] == "month")]
        inputs = [
            each for name, length in features["numeric"] for each in (row[name] if length else [row[name]])
        ]
        for at, value in enumerate(inputs):
            if value is None:
                value, total = fill[at], total + arrays["weights/indicator"][:, at]
            total += (value - centre[at]) * arrays["weights/numeric"][:, at]
        hashes = {name: [(murmur(row[name] or "", murmur(name, 0)), 1)] for name in features["categorical"]}
        texts = (describe_text([row[name]], name, rules, *ngrams.get(name, ())) for name in features["text"])
        entries = list(itertools.chain(*hashes.values(), *texts))
        hashes |= {name: describe_text([row[name]], name, rules) for name in features["text"]}
        for slope in features.get("slopes", []):
            value = row[name := slope["column"]]
            value = np.nan if value is None else (value - slope["centre"]) / slope["scale"]
            hashes[name] = [(murmur(name, 0), value)] * int(abs(value) <= (slope.get("limit") or np.inf))
        for first, *rest in features["cross"]:
            found = hashes[first]
            for name in rest:
                found = [
                    (murmur(b.to_bytes(4, "little"), a), u * v) for a, u in found for b, v in hashes[name]
                ]
            entries += found
        return total + sum(w[code % hashed] * value for code, value in entries)

    return np.array([margin(row) for row in table.to_pylist()])
