"""Training data: the speech corpus, acoustic augmentation and the examples mixed from them."""
