// The clock, descriptors and mapped memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string>
#include <system_error>
#include <utility>

#include "adaptd/errors.hpp"

namespace adaptd::detail {

inline constexpr std::int64_t millisecond = 1'000'000;
inline constexpr std::int64_t second = 1000 * millisecond;
inline constexpr std::int64_t longest_nap = 50 * millisecond;  // of a blocking call, before it checks its link

/// Nanoseconds. Linux answers from the vDSO, without a system call.
inline std::int64_t monotonic() noexcept {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * second + now.tv_nsec;
}

/// Takes infinity too, and leaves room to add the result to a time.
inline std::int64_t nanoseconds(double seconds) noexcept {
    return seconds > 0 ? static_cast<std::int64_t>(std::min(seconds, 1e9) * 1e9) : 0;
}

inline timespec as_timespec(std::int64_t duration) noexcept { return {duration / second, duration % second}; }

inline long whole_milliseconds(std::int64_t duration) noexcept {
    return (std::clamp<std::int64_t>(duration, 0, 1'000'000 * second) + millisecond - 1) / millisecond;
}

inline std::string last_error() { return std::generic_category().message(errno); }

inline std::string environment(const char* variable) {
    const char* value = std::getenv(variable);
    return value ? value : "";
}

inline std::string with_home(const std::string& path) {
    return path.rfind("~/", 0) == 0 ? environment("HOME") + path.substr(1) : path;
}

class Descriptor {
public:
    explicit Descriptor(int number = -1) noexcept : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    ~Descriptor() {
        if (number_ >= 0) ::close(number_);
    }
    int get() const noexcept { return number_; }

private:
    int number_;
};

/// Memory that is already paged in, so that the control loop meets no page fault.
class Mapping {
public:
    /// Maps a shared file or, without one, private zeros.
    explicit Mapping(std::size_t bytes, int file = -1, bool is_paged_in = true) : bytes_(bytes), is_shared_(file >= 0) {
        const int kind = is_shared_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
        start_ = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kind | (is_paged_in ? MAP_POPULATE : 0), file, 0);
        if (start_ == MAP_FAILED) throw Error("no memory for a set's channel: " + last_error());
    }
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { ::munmap(start_, bytes_); }
    char* get() const noexcept { return static_cast<char*>(start_); }

    /// Before it is used. A private page is only made by writing to it, and a shared one is not ours to write.
    void page_in(std::size_t start, std::size_t length) const noexcept {
        constexpr std::size_t page = 4096;
        for (std::size_t at = start / page * page; at < start + length; at += page) {
            volatile char& byte = get()[at];
            if (const char held = byte; !is_shared_) byte = held;
        }
    }

private:
    std::size_t bytes_;
    bool is_shared_;
    void* start_;
};

}  // namespace adaptd::detail
