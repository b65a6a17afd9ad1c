"""Real Steelyard processes on loopback, and the means to harm them from outside."""
