"""Tells a ROS bag by its path, without importing the libraries that read one."""

from pathlib import Path

METADATA = "metadata.yaml"
# For each format, the command that mends a file which was cut off.
MENDERS = {".mcap": "mcap recover", ".db3": "sqlite3 .recover", ".bag": "rosbag reindex"}


def is_bag(path: Path) -> bool:
    return path.is_dir() or bag_format(path) in MENDERS or path.name == METADATA


def bag_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".zstd")).suffix
