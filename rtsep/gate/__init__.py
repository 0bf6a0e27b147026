"""The gate turns the outputs of the refiner and the tracker into two gains."""
