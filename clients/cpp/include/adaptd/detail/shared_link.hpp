// A link over shared memory: the engine itself is at the far end.
#pragma once

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <thread>

#include "adaptd/detail/link.hpp"

namespace adaptd::detail {

inline constexpr std::string_view abstract_prefix{"\0adaptd-", 8};  // of the Unix socket of a daemon on TCP
inline constexpr char optional_mark[] = "\x01";  // follows the ticket of a client that can use ZeroMQ instead

/// The daemon answers, but this process cannot get a channel to it.
struct NoSharedMemory : Unavailable {
    explicit NoSharedMemory(const std::string& why)
        : Unavailable("the daemon gave no shared memory, which needs the same host: " + why) {}
};

struct ChannelFiles {
    Descriptor lifeline;  // the daemon reclaims the channel when this closes, however this process ends
    Descriptor memory;
    Descriptor doorbell;
};

/// Shows the ticket at the daemon's Unix socket.
inline ChannelFiles redeem(const std::string& path, const std::string& ticket, std::int64_t timeout) {
    const auto insist = [&](const auto& call) {
        while (call() < 0) {
            if (errno != EINTR) throw NoSharedMemory(last_error());
        }
    };
    sockaddr_un address{};
    if (path.size() >= sizeof address.sun_path) throw NoSharedMemory("its socket's name is too long");
    address.sun_family = AF_UNIX;
    path.copy(address.sun_path, path.size());
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());

    Descriptor lifeline(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    const int connection = lifeline.get();
    if (connection < 0) throw NoSharedMemory(last_error());
    const timeval patience{timeout / second, std::max<std::int64_t>(timeout % second / 1000, 1)};
    for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
        insist([&] { return ::setsockopt(connection, SOL_SOCKET, option, &patience, sizeof patience); });
    }
    insist([&] { return ::connect(connection, reinterpret_cast<const sockaddr*>(&address), length); });
    insist([&] { return ::send(connection, ticket.data(), ticket.size(), MSG_NOSIGNAL); });

    char byte;
    int files[] = {-1, -1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof files)];
    iovec body{&byte, 1};
    msghdr message{};
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    insist([&] { return ::recvmsg(connection, &message, MSG_CMSG_CLOEXEC); });
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        std::memcpy(files, CMSG_DATA(rights), std::min<std::size_t>(rights->cmsg_len - CMSG_LEN(0), sizeof files));
    }
    ChannelFiles given{std::move(lifeline), Descriptor(files[0]), Descriptor(files[1])};
    if (files[1] < 0) throw NoSharedMemory("it hung up");
    return given;
}

class SharedLink final : public Link {
public:
    SharedLink(const Description& set, ChannelFiles files)
        : Link(set, checked(files.memory.get(), set), std::move(files.doorbell), spin),
          lifeline_(std::move(files.lifeline)) {}

    ~SharedLink() override { disconnect(); }

    void note_description(const Description& set) override {
        if (set.rate_hz < fast_rate_hz && !waker_.joinable()) waker_ = std::thread([this] { wake(); });
    }

    /// Not needed here: the engine publishes a command's values before the daemon replies.
    void hear(std::string_view) override {}

    bool is_cut() const noexcept override {
        char byte;
        const auto received = ::recv(lifeline_.get(), &byte, 1, MSG_DONTWAIT);
        return received == 0 || (received < 0 && errno == ECONNRESET);
    }

    void disconnect() override {
        ::shutdown(lifeline_.get(), SHUT_RDWR);  // closing is not enough, since a forked child may hold a copy
        if (waker_.joinable()) waker_.join();
    }

private:
    // Long enough for a sleeping engine to wake. With less, both ends would go on sleeping in turns at every step.
    static constexpr std::int64_t spin = 100'000;
    // The engine reads the rings at every publication, which from this rate on is soon enough.
    static constexpr double fast_rate_hz = 500;

    static int checked(int memory, const Description& set) {
        const Geometry expected(set.layout.size, set.itemsize, set.max_frame_bytes);
        struct stat file{};
        if (::fstat(memory, &file) < 0 || static_cast<std::size_t>(file.st_size) != expected.total_bytes) {
            throw Refused("the daemon's shared memory is laid out otherwise; use a client of its version", "protocol");
        }
        return memory;
    }

    /// Runs until the link ends, and wakes the engine whenever it finds pushed inputs in the ring.
    void wake() const noexcept {
        ::pthread_setname_np(::pthread_self(), "adaptd-link");
        pollfd lifeline{lifeline_.get(), POLLIN, 0};
        Word seen = 0;
        for (Lookout lookout; ::poll(&lifeline, 1, lookout.pause_ms()) <= 0;) {
            const Word head = load_acquire(words_.head);
            if (std::exchange(seen, head) != head) lookout.note_input();
            if (head != load_acquire(words_.tail)) ring_doorbell();
        }
    }

    const Descriptor lifeline_;
    std::thread waker_;
};

}  // namespace adaptd::detail
