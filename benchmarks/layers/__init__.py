"""How well a layer is learned: python -m benchmarks.layers"""
