// How a client reaches its daemon.
#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>

namespace adaptd {

struct Options {
    /// A file from "adaptd keys new"; over TCP, by default $ADAPTD_KEY.
    std::string key;
    /// Seconds that a blocking call waits for the daemon.
    double timeout = 5.0;
    /// By default, gradients and values go through shared memory where the daemon is on this host and has room, and
    /// otherwise over ZeroMQ. True insists on shared memory, and false on ZeroMQ.
    std::optional<bool> shared_memory = std::nullopt;
    /// Hears of trouble that no call can throw. The client's own thread calls it too, so it must not throw.
    std::function<void(const std::string&)> warn = [](const std::string& text) {
        std::fprintf(stderr, "adaptd: %s\n", text.c_str());
    };
};

}  // namespace adaptd
