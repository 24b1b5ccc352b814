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

    /// Our clock minus the daemon's, taking the quickest frame so far to have arrived at once.
    /// The time that a slower frame spent on its way then counts towards its age.
    std::int64_t offset(std::int64_t stamp, std::int64_t now) noexcept {
        offset_ = std::min(offset_ + (now - updated_at_) / drift, now - stamp);
        updated_at_ = now;
        return offset_;
    }

    /// Corrects the offset after the daemon's clock has lost time, which frames alone would show as age.
    void check(const RoundTrip& trip) noexcept {
        if (offset_ < trip.asked_at - trip.stamp) offset_ = trip.answered_at - trip.stamp;
    }

private:
    static constexpr std::int64_t drift = 1024;  // two clocks drift apart by less than one part in this

    std::int64_t offset_, updated_at_;
};

}  // namespace adaptd::detail
