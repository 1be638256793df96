"""Private: processors, their registers, clocks and power meters."""
