"""Reads CSV files and ROS bags, for any kind of model."""
