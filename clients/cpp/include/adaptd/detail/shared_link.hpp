// A link over shared memory: the engine itself is at the far end.
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "adaptd/detail/fork.hpp"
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
        : Link(set, files.memory.get(), std::move(files.doorbell), spin), lifeline_(std::move(files.lifeline)) {
        struct stat file{};
        if (::fstat(files.memory.get(), &file) < 0 || static_cast<std::size_t>(file.st_size) != geometry_.total_bytes) {
            throw Refused("the daemon's shared memory is laid out otherwise; use a client of its version", "protocol");
        }
    }

    /// A forked child may hold a copy of the lifeline, so closing ours is not enough.
    ~SharedLink() override {
        if (!origin_.is_forked()) disconnect();
    }

    /// Not needed here: the engine publishes a command's values before the daemon replies.
    void hear(std::string_view) override {}

    bool is_cut() const noexcept override {
        char byte;
        const auto received = ::recv(lifeline_.get(), &byte, 1, MSG_DONTWAIT);
        return received == 0 || (received < 0 && errno == ECONNRESET);
    }

    void disconnect() override { ::shutdown(lifeline_.get(), SHUT_RDWR); }

private:
    // Long enough for a sleeping engine to wake. If both ends slept, each would find the other asleep again.
    static constexpr std::int64_t spin = 100'000;

    const Descriptor lifeline_;
    const Origin origin_;
};

}  // namespace adaptd::detail
