"""`kind: glm`: regression coefficients, with intervals that include the noise."""
