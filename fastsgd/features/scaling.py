"""Where pickles made by fastsgd 0.1 look for a model's scaling. `model/pickles.py` takes it from here."""


class Scaling:
    pass
