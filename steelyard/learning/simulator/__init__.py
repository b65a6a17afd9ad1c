"""A whole federation in one process, seeded. One person holds all the data, so nothing is private.

It runs the services' own steering, pacing, allocation, clipping and accounting. Masks and integer
encoding are left out, as they do not change a sum's distribution.
"""

from steelyard.learning.simulator.arms import ARMS
from steelyard.learning.simulator.run import NoiselessRun, Run
from steelyard.learning.simulator.study import Simulation, Simulator, compare, simulate

__all__ = ["ARMS", "NoiselessRun", "Run", "Simulation", "Simulator", "compare", "simulate"]
