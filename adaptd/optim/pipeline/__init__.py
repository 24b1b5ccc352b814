"""Takes one input through the stages in order. Start reading at `submit.py`."""
