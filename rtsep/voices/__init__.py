"""Voices: the model of one talker, its file, where it is kept and how it is learnt."""
