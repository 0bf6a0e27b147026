"""Track who is speaking: a slow verifier labels the past, and a discriminant fitted to its labels scores each frame."""
