"""Who is speaking: the speaker encoder, the likelihood ratios, and the gate that weighs them."""
