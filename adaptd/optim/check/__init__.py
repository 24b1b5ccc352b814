"""The first stage: it refuses an input that is not finite or too large, and unpacks an observation's rows."""
