"""How well `client.track` learns real and simulated machines, beside an extended Kalman filter."""
