"""Tables, as people really save them."""
