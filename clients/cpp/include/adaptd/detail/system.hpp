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
    explicit Mapping(std::size_t bytes, int file = -1) : bytes_(bytes) {
        const int kind = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
        start_ = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kind | MAP_POPULATE, file, 0);
        if (start_ == MAP_FAILED) throw Error("no memory for a set's channel: " + last_error());
    }
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { ::munmap(start_, bytes_); }
    char* get() const noexcept { return static_cast<char*>(start_); }

private:
    std::size_t bytes_;
    void* start_;
};

}  // namespace adaptd::detail
