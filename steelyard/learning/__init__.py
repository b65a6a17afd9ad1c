"""Tasks, local training, the server step and the simulator."""
