"""Every hint and warning about data and models, for `train` and `inspect` alike."""
