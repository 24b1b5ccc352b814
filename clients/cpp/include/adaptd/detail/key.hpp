// The key file that a client holds.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <zmq.h>

#include <string>

#include "adaptd/detail/system.hpp"

namespace adaptd::detail {

/// CURVE keys in Z85.
class Key {
public:
    explicit Key(const std::string& given) {
        const std::string path = with_home(given), content = read(path);
        own_public = field(content, "public");
        secret = field(content, "secret");
        daemon = field(content, "daemon");
        char derived[length + 1];
        if (!is_z85(secret) || !is_z85(daemon) || zmq_curve_public(derived, secret.c_str()) || derived != own_public) {
            throw Invalid(path + ": not a key file; make one with \"adaptd keys new\"", "key");
        }
    }

    std::string own_public, secret, daemon;

private:
    static constexpr std::size_t length = 40;

    static std::string read(const std::string& path) {
        const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
        struct stat found{};
        char content[4096];
        const bool is_open = file.get() >= 0 && ::fstat(file.get(), &found) == 0;
        const ssize_t count = is_open ? ::read(file.get(), content, sizeof content) : -1;
        if (count < 0) throw Invalid(path + ": " + last_error(), "key");
        if (found.st_mode & (S_IRWXG | S_IRWXO)) {
            throw Invalid(path + ": other users can read this secret key; run chmod 600 on it", "key");
        }
        return {content, static_cast<std::size_t>(count)};
    }

    /// The file is JSON, but Z85 has no quotation mark or backslash, so a value is the next quoted text.
    static std::string field(const std::string& content, const std::string& name) {
        const std::size_t at = content.find('"' + name + '"');
        const std::size_t opening = at == std::string::npos ? at : content.find('"', at + name.size() + 2);
        if (opening == std::string::npos) return "";
        return content.substr(opening + 1, content.find('"', opening + 1) - opening - 1);
    }

    static bool is_z85(const std::string& text) {
        std::uint8_t bytes[32];
        return text.size() == length && text.find('\0') == std::string::npos && zmq_z85_decode(bytes, text.c_str());
    }
};

}  // namespace adaptd::detail
