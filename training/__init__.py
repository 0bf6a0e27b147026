"""Training of the speaker encoder and the refiner. Nothing in `rtsep` imports it."""
