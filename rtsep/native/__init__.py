"""What the kernels are written with: compilation, structs and vectors. Nothing here knows about audio."""
