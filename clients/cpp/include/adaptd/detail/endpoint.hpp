// One address names a daemon; this derives its sockets from it.
#pragma once

#include <sys/stat.h>

#include <cctype>
#include <charconv>
#include <string>

#include "adaptd/detail/system.hpp"

namespace adaptd::detail {

/// A daemon's sockets: a file of that name in its folder, or that far after its TCP port.
enum class Port { control, telemetry, small_in, small_out, large_in, large_out };

class Endpoint {
public:
    /// `given`, else $ADAPTD_ENDPOINT, else this user's own folder.
    explicit Endpoint(const std::string& given) {
        const std::string text = given.empty() ? environment("ADAPTD_ENDPOINT") : given;
        const std::string scheme = text.substr(0, 6), rest = text.substr(scheme.size());
        if (text.empty()) {
            use_folder(default_folder());
        } else if (scheme == "ipc://" && !rest.empty()) {
            use_folder(with_home(rest));
        } else if (scheme != "tcp://") {
            throw Invalid("endpoint " + in_quotes(text) + " must look like ipc:///some/folder or tcp://host:port");
        } else if (!use_host(rest.substr(0, rest.find_last_not_of('/') + 1))) {
            throw Invalid("endpoint " + in_quotes(text) + " must look like tcp://host:port, with a port up to " +
                          std::to_string(highest_port));
        }
    }

    std::string folder;  // empty over TCP

    const std::string& host() const noexcept { return host_; }
    bool is_ipv6() const noexcept { return !host_.empty() && host_.front() == '['; }

    std::string address(Port port) const {
        constexpr const char* files[] = {"control", "telemetry", "small_in", "small_out", "large_in", "large_out"};
        const int index = static_cast<int>(port);
        if (!folder.empty()) return text() + "/" + files[index];
        return "tcp://" + host_ + ":" + std::to_string(port_ + index);
    }

    std::string text() const { return folder.empty() ? address(Port::control) : "ipc://" + folder; }

private:
    static constexpr int highest_port = 65530;
    static constexpr std::size_t longest_folder = 97;  // a socket's path ends at 107 bytes

    static std::string default_folder() {
        if (const std::string runtime = environment("XDG_RUNTIME_DIR"); !runtime.empty()) return runtime + "/adaptd";
        // Anyone may create this name first, and would then be feeding parameters to this user's robot.
        const std::string path = "/tmp/adaptd-" + std::to_string(::getuid());
        ::mkdir(path.c_str(), 0700);
        struct stat found{};
        if (::lstat(path.c_str(), &found) < 0) throw Error(path + ": " + last_error());
        if (found.st_uid != ::getuid()) {
            throw Error(path + " belongs to another user; set ADAPTD_ENDPOINT to a folder of your own");
        }
        return path;
    }

    void use_folder(const std::string& path) {
        char here[4096];
        if (path.front() != '/' && !::getcwd(here, sizeof here)) throw Error(path + ": " + last_error());
        folder = path.front() == '/' ? path : here + ("/" + path);
        while (folder.size() > 1 && folder.back() == '/') folder.pop_back();
        if (folder.size() > longest_folder) {
            throw Invalid(in_quotes(folder) + " is too long for a folder of ipc sockets; choose one of at most " +
                          std::to_string(longest_folder) + " bytes");
        }
    }

    bool use_host(const std::string& text) {
        const std::size_t colon = text.rfind(':');
        if (colon == std::string::npos || colon == 0) return false;
        host_ = text.substr(0, colon);
        if (host_ == "localhost") host_ = "127.0.0.1";
        const char* end = text.data() + text.size();
        const bool is_number = std::from_chars(text.data() + colon + 1, end, port_).ptr == end;
        const std::string inner = is_ipv6() ? host_.substr(1, host_.size() - 2) : host_;
        const std::string marks = is_ipv6() ? "._-:%" : "._-";
        const auto is_alphanumeric = [](unsigned char c) { return c < 128 && std::isalnum(c); };
        const auto is_allowed = [&](char c) {
            return is_alphanumeric(static_cast<unsigned char>(c)) || marks.find(c) != std::string::npos;
        };
        const bool is_host = is_ipv6() ? host_.back() == ']' && inner.find(':') != std::string::npos
                                       : is_alphanumeric(static_cast<unsigned char>(host_.front()));
        return is_number && port_ > 0 && port_ <= highest_port && is_host &&
               std::all_of(inner.begin(), inner.end(), is_allowed);
    }

    std::string host_;
    int port_ = 0;
};

}  // namespace adaptd::detail
