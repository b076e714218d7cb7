"""Ways of minimising the objective. Training knows them only through `base.Solver`."""
