"""Private: time and power per unit, processor and frequency; transfer costs."""
