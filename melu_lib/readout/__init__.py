"""MeLU in closed form: pool every layer of a frozen network, place the hats, and solve an ELM."""
