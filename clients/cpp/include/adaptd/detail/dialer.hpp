// Makes the sockets that reach one daemon.
#pragma once

#include <netdb.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <zmq.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "adaptd/detail/endpoint.hpp"
#include "adaptd/detail/fork.hpp"
#include "adaptd/detail/key.hpp"

namespace adaptd::detail {

inline void checked(int result) {
    if (result < 0) throw Error(std::string("ZeroMQ failed: ") + zmq_strerror(zmq_errno()));
}

/// Repeats a call into libzmq for as long as signals cut it short.
template <class Call>
int uninterrupted(const Call& call) {
    int result;
    while ((result = call()) < 0 && zmq_errno() == EINTR) {
    }
    return result;
}

class Message {
public:
    Message() noexcept { zmq_msg_init(&message_); }
    Message(const Message&) = delete;
    Message& operator=(const Message&) = delete;
    ~Message() { zmq_msg_close(&message_); }
    zmq_msg_t* get() noexcept { return &message_; }
    std::string_view bytes() noexcept { return {static_cast<const char*>(zmq_msg_data(get())), zmq_msg_size(get())}; }

private:
    zmq_msg_t message_;
};

/// For one thread at a time. Only `await` blocks.
class Socket {
public:
    Socket(void* context, int kind) : socket_(zmq_socket(context, kind), zmq_close) {
        checked(socket_ ? 0 : -1);
        set(ZMQ_LINGER, 0);
    }

    void* get() const noexcept { return socket_.get(); }
    void close() noexcept { socket_.reset(); }
    void set(int option, int value) { checked(zmq_setsockopt(get(), option, &value, sizeof value)); }
    void set(int option, std::string_view value) { checked(zmq_setsockopt(get(), option, value.data(), value.size())); }

    void connect(const std::string& address) {
        if (uninterrupted([&] { return zmq_connect(get(), address.c_str()); }) < 0) {
            throw Invalid("cannot dial " + in_quotes(address) + ": " + zmq_strerror(zmq_errno()));
        }
    }

    bool send(std::string_view frame) {
        return uninterrupted([&] { return zmq_send(get(), frame.data(), frame.size(), ZMQ_DONTWAIT); }) >= 0;
    }

    bool receive(Message& message) {
        return uninterrupted([&] { return zmq_msg_recv(message.get(), get(), ZMQ_DONTWAIT); }) >= 0;
    }

    bool await(short event, std::int64_t timeout) {
        const std::int64_t deadline = monotonic() + timeout;
        zmq_pollitem_t item{get(), 0, event, 0};
        return uninterrupted([&] { return zmq_poll(&item, 1, whole_milliseconds(deadline - monotonic())); }) > 0;
    }

private:
    std::unique_ptr<void, int (*)(void*)> socket_;
};

/// Any thread may use it. It must outlive its sockets.
class Dialer {
public:
    Dialer(const std::string& address, const std::string& key_file)
        : endpoint(address), key(load_key(key_file)), context_(zmq_ctx_new(), end_context) {
        checked(context_ ? zmq_ctx_set(context_.get(), ZMQ_MAX_SOCKETS, most_sockets) : -1);
    }

    const Endpoint endpoint;
    const std::optional<Key> key;
    const Origin origin;

    Socket bare_socket(int kind) const {
        has_threads_ = true;
        return {context_.get(), kind};
    }

    std::uint64_t unique_number() const noexcept { return ++numbers_given_; }

    /// A socket with this daemon's key, not yet connected.
    Socket socket(int kind) const {
        constexpr int dead_after_ms = 3000;
        Socket made = bare_socket(kind);
        made.set(ZMQ_IPV6, is_ipv6_.load());
        made.set(ZMQ_RECONNECT_IVL, 50);
        // TCP's own checks find a cut link. ZMTP heartbeats can abort the process when a queue is full.
        for (const int option : {ZMQ_TCP_KEEPALIVE, ZMQ_TCP_KEEPALIVE_IDLE, ZMQ_TCP_KEEPALIVE_INTVL})
            made.set(option, 1);
        made.set(ZMQ_TCP_KEEPALIVE_CNT, 3);
        made.set(ZMQ_TCP_MAXRT, dead_after_ms);
        made.set(ZMQ_CONNECT_TIMEOUT, dead_after_ms);
        if (key) {
            made.set(ZMQ_CURVE_PUBLICKEY, key->own_public);
            made.set(ZMQ_CURVE_SECRETKEY, key->secret);
            made.set(ZMQ_CURVE_SERVERKEY, key->daemon);
        }
        return made;
    }

    /// Finds out whether the host needs IPv6, or is unknown. ZeroMQ would fail in silence on either.
    void look_up_host() const {
        if (!endpoint.folder.empty() || endpoint.is_ipv6()) return;
        addrinfo* found = nullptr;
        if (const int code = ::getaddrinfo(endpoint.host().c_str(), nullptr, nullptr, &found)) {
            throw Unavailable("cannot find host " + in_quotes(endpoint.host()) + ": " + ::gai_strerror(code));
        }
        bool has_ipv4 = false;
        for (const addrinfo* each = found; each; each = each->ai_next) has_ipv4 |= each->ai_family == AF_INET;
        ::freeaddrinfo(found);
        is_ipv6_ = !has_ipv4;
    }

    /// Throws if too few file descriptors are free. ZeroMQ would retry in silence, or abort the process.
    void require_descriptors() const {
        std::vector<Descriptor> probes;
        while (probes.size() < (has_threads_ ? descriptors : 2 * descriptors)) {
            if (probes.emplace_back(::eventfd(0, EFD_CLOEXEC)).get() >= 0) continue;
            rlimit limit{};
            ::getrlimit(RLIMIT_NOFILE, &limit);
            throw Error("too many open files: this process may have " + std::to_string(limit.rlim_cur) +
                        "; each opened set takes up to " + std::to_string(descriptors) + ", so raise \"ulimit -n\"");
        }
    }

private:
    static constexpr int most_sockets = 8192;      // two for each opened set, twice over during a restart, and spares
    static constexpr std::size_t descriptors = 5;  // for a link; ZeroMQ takes up to as many to start its threads

    /// $ADAPTD_KEY applies only over TCP. Over ipc, the folder's permissions decide who may connect.
    std::optional<Key> load_key(const std::string& given) const {
        const std::string file = given.empty() && endpoint.folder.empty() ? environment("ADAPTD_KEY") : given;
        return file.empty() ? std::nullopt : std::optional<Key>(file);
    }

    static void end_context(void* context) {
        uninterrupted([&] { return zmq_ctx_term(context); });
    }

    const std::unique_ptr<void, void (*)(void*)> context_;
    mutable std::atomic<std::uint64_t> numbers_given_{0};
    mutable std::atomic<bool> is_ipv6_{endpoint.is_ipv6()}, has_threads_{false};
};

}  // namespace adaptd::detail
