"""What every other package stands on: errors, settings, resources, rows, losses, and compiling."""
