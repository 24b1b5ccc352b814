// A link over shared memory: the engine itself is at the far end.
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "adaptd/detail/link.hpp"

namespace adaptd::detail {

/// What a ticket buys at the daemon's Unix socket.
struct Grant {
    Descriptor lifeline;  // the daemon reclaims the channel when this closes, however this process ends
    Descriptor memory;
    Descriptor doorbell;
};

inline Grant redeem(const std::string& path, const std::string& ticket, std::int64_t timeout) {
    const auto failure = [](const std::string& why) {
        return Unavailable("the daemon gave no shared memory, which needs the same host: " + why);
    };
    const auto insist = [&](const auto& call) {
        while (call() < 0) {
            if (errno != EINTR) throw failure(last_error());
        }
    };
    sockaddr_un address{};
    if (path.size() >= sizeof address.sun_path) throw failure("its socket's name is too long");
    address.sun_family = AF_UNIX;
    path.copy(address.sun_path, path.size());
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());

    Descriptor lifeline(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    const int connection = lifeline.get();
    if (connection < 0) throw failure(last_error());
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
    Grant grant{std::move(lifeline), Descriptor(files[0]), Descriptor(files[1])};
    if (files[1] < 0) throw failure("it hung up");
    return grant;
}

class SharedLink final : public Link {
public:
    SharedLink(const Description& set, Grant grant)
        : Link(set, grant.memory.get(), std::move(grant.doorbell), spin), lifeline_(std::move(grant.lifeline)) {
        struct stat file{};
        if (::fstat(grant.memory.get(), &file) < 0 || static_cast<std::size_t>(file.st_size) != geometry_.total_bytes) {
            throw Refused("the daemon's shared memory is laid out otherwise; use a client of its version", "protocol");
        }
    }

    /// The engine has published those values before the daemon replies.
    void hear(std::string_view) override {}

private:
    // Long enough for a sleeping engine to wake. If both ends slept, each would find the other asleep again.
    static constexpr std::int64_t spin = 100'000;

    bool is_gone() const noexcept override {
        char byte;
        return ::recv(lifeline_.get(), &byte, 1, MSG_DONTWAIT) == 0 || errno == ECONNRESET;
    }

    const Descriptor lifeline_;
};

}  // namespace adaptd::detail
