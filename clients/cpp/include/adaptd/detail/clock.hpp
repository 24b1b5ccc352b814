// The daemon's clock as this process sees it. Times are nanoseconds on our clock, stamps on the daemon's.
#pragma once

#include <algorithm>
#include <cstdint>

namespace adaptd::detail {

/// A request whose reply was stamped, at some moment between the two times.
struct RoundTrip {
    std::int64_t asked_at = 0, stamp = 0, answered_at = 0;
};

class DaemonClock {
public:
    explicit DaemonClock(const RoundTrip& trip = {}) noexcept
        : offset_(trip.answered_at - trip.stamp), updated_at_(trip.answered_at) {}

    /// Our clock minus the daemon's, going by the fastest delivery. So time spent in a queue counts as age.
    std::int64_t offset(std::int64_t stamp, std::int64_t now) noexcept {
        offset_ = std::min(offset_ + (now - updated_at_) / drift, now - stamp);
        updated_at_ = now;
        return offset_;
    }

    /// Frames cannot tell a slow delivery from a clock that was suspended or slewed. A round trip can.
    void check(const RoundTrip& trip) noexcept {
        if (offset_ < trip.asked_at - trip.stamp) offset_ = trip.answered_at - trip.stamp;
    }

private:
    static constexpr std::int64_t drift = 1024;  // left alone, two clocks drift apart by less than one part in this

    std::int64_t offset_, updated_at_;
};

}  // namespace adaptd::detail
