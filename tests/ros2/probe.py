"""A user's node, run by the tests under ROS's own Python. It answers one JSON call for each line of input."""

import json
import sys
import threading

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Float64MultiArray, MultiArrayDimension, MultiArrayLayout, String, UInt8MultiArray
from std_srvs.srv import Trigger

PATIENCE = 60.0


class Probe(Node):
    def __init__(self):
        super().__init__("probe")
        self.heard, self.senders, self.callers, self.calls = {}, {}, {}, []
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)

    def watch(self, node):
        heard = self.heard[node] = {"values": [], "layout": [], "std": [], "trusted": [], "diagnostics": []}

        def on_values(message):
            heard["values"].append({"data": list(message.data), "label": message.layout.dim[0].label})

        self.create_subscription(Float64MultiArray, f"/{node}/values", on_values, 1000)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(
            String, f"/{node}/layout", lambda m: heard["layout"].append(json.loads(m.data)), latched
        )
        for topic, kind in (("std", Float64MultiArray), ("trusted", UInt8MultiArray)):
            self.create_subscription(
                kind, f"/{node}/{topic}", lambda m, to=heard[topic]: to.append(list(m.data)), latched
            )
        self.senders[node] = {
            topic: self.create_publisher(Float64MultiArray, f"/{node}/{topic}", 100)
            for topic in ("gradient", "observation")
        }
        self.senders[node]["expect_change"] = self.create_publisher(String, f"/{node}/expect_change", 10)

    def expect_change(self, node, name):
        self.senders[node]["expect_change"].publish(String(data=name))

    def since(self, node, topic, start):
        return self.heard[node][topic][start:]

    def is_heard(self, node):
        return all(sender.get_subscription_count() for sender in self.senders[node].values())

    def send(self, node, data, label=None, offset=0):
        layout = MultiArrayLayout(dim=[MultiArrayDimension(label=label)] if label else [], data_offset=offset)
        self.senders[node]["gradient"].publish(Float64MultiArray(layout=layout, data=data))

    def observe(self, node, data, shape):
        layout = MultiArrayLayout(dim=[MultiArrayDimension(size=size) for size in shape])
        self.senders[node]["observation"].publish(Float64MultiArray(layout=layout, data=data))

    def ask(self, node, service, arguments):
        """Returns a number for `answer`."""
        if arguments is None:
            kind, request = Trigger, Trigger.Request()
        else:
            parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in arguments.items()]
            kind, request = SetParametersAtomically, SetParametersAtomically.Request(parameters=parameters)
        name = f"/{node}/{service}"
        if name not in self.callers:
            self.callers[name] = self.create_client(kind, name)
        assert self.callers[name].wait_for_service(PATIENCE)
        self.calls.append(self.callers[name].call_async(request))
        return len(self.calls) - 1

    def answer(self, number):
        done = threading.Event()
        self.calls[number].add_done_callback(lambda _: done.set())
        assert done.wait(PATIENCE)
        reply = self.calls[number].result()
        if isinstance(reply, Trigger.Response):
            return reply.success, reply.message
        return reply.result.successful, reply.result.reason

    def load(self, file, name, namespace):
        """The parameters that a node gets from a parameter file, with their types."""
        arguments = ["--ros-args", "--params-file", file]
        node = Node(name, namespace=namespace, cli_args=arguments, automatically_declare_parameters_from_overrides=True)
        found = {name: (p.type_.name, p.value) for name, p in node.get_parameters_by_prefix("").items()}
        node.destroy_node()
        return found

    def _on_diagnostics(self, message):
        for status in message.status:
            if heard := self.heard.get(status.name.partition(":")[0]):
                figures = {pair.key: pair.value for pair in status.values}
                heard["diagnostics"].append({"level": ord(status.level), "message": status.message, **figures})


def main():
    rclpy.init()
    probe, executor = Probe(), SingleThreadedExecutor()
    executor.add_node(probe)
    threading.Thread(target=executor.spin, daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        call, arguments, keywords = json.loads(line)
        print(json.dumps(getattr(probe, call)(*arguments, **keywords), default=list), flush=True)


if __name__ == "__main__":
    main()
