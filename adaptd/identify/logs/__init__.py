"""Reads CSV files and ROS bags, whatever machine they are of."""
