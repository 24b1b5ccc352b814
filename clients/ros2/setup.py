from setuptools import setup

PACKAGE = "adaptd_ros"

setup(
    name=PACKAGE,
    version="0.3.0",
    packages=[PACKAGE],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", ["launch/bridge.launch.xml"]),
    ],
    entry_points={"console_scripts": [f"{node} = {PACKAGE}.{node}:main" for node in ("arm", "bridge", "diff_drive")]},
)
