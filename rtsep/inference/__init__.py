"""Which Gaussian of each talker is sounding, under the log-max model of Reddy and Raj."""
