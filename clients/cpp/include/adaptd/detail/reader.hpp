// Turns values frames into what a controller reads: their age, their version, and no jump after a gap.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "adaptd/detail/arrangement.hpp"
#include "adaptd/detail/system.hpp"
#include "adaptd/values.hpp"

namespace adaptd::detail {

/// Times are nanoseconds on this process's clock, stamps on the daemon's. The two need not agree.
/// Only the constructor allocates.
class Reader {
public:
    Reader(std::shared_ptr<const Layout> layout, const std::vector<double>& fallback, std::int64_t now)
        : newest_(layout->size), read_at_(now), current_at_(now), has_shown_(!fallback.empty()) {
        shown_.values = has_shown_ ? fallback : newest_;
        shown_.layout_ = std::move(layout);
    }

    const Basis& basis() const noexcept { return basis_; }  // of the newest frame
    const Values& shown() const noexcept { return shown_; }
    std::int64_t period() const noexcept { return period_; }
    bool is_stale(std::int64_t now) const noexcept { return now > stale_at_; }

    /// `set` must last until the next call. `offset` is at least this clock minus the daemon's.
    void relink(const Arrangement& set, std::int64_t offset, std::int64_t now) noexcept {
        set_ = &set;
        if (!set.set_id || set.set_id == set_id_) return;
        set_id_ = set.set_id;
        stamp_ = long_ago;
        has_gap_ = has_shown_;
        offset_ = offset;
        offset_at_ = now;
    }

    /// `frame` is a whole values frame of the linked set.
    void take(const void* frame, std::int64_t now) noexcept {
        const OutputHeader header = output_header(frame);
        if (header.stamp <= stamp_ || header.prefix.set_id != set_id_) return;
        // The fastest delivery so far gives the clocks' offset, so time spent in a queue counts as age.
        offset_ = std::min(offset_ + (now - offset_at_) / drift, now - header.stamp);
        offset_at_ = now;
        if (header.version != basis_.version || stamp_ == long_ago) {
            const char* payload = static_cast<const char*>(frame) + sizeof header;
            set_->itemsize == sizeof(float) ? unpack<float>(payload) : unpack<double>(payload);
            has_new_values_ = true;
        }
        if (!set_->max_rate.empty() && has_shown_) {
            if (header.jumped_at && header.jumped_at > stamp_ && header.jumped_at + offset_ > current_at_) {
                jumped_ |= header.jumped;
            }
            if (header.stamp - stamp_ > now - read_at_ + gap_periods * header.period) {
                is_ramping_ = has_gap_ = true;
            }
        }
        stamp_ = header.stamp;
        period_ = header.period;
        mode_ = std::min(static_cast<Mode>(header.mode), Mode::frozen);
        sent_at_ = current_at_ = stamp_ + offset_;
        stepped_at_ = header.stepped_at ? header.stepped_at + offset_ : long_ago;
        stale_at_ = sent_at_ + std::max(stale_periods * period_, stale_at_least);
        basis_ = {set_id_, header.version, stamp_};
    }

    const Values& read(std::int64_t now) noexcept {
        if (has_gap_) {
            close_gap(now);
        } else {
            if (has_new_values_) show_newest();
            shown_.basis = basis_;
            jumped_ = 0;
        }
        read_at_ = now;
        shown_.age = seconds_since(sent_at_, now);
        shown_.since_step = seconds_since(stepped_at_, now);
        shown_.stale = is_stale(now);
        shown_.mode = mode_;
        return shown_;
    }

private:
    static constexpr std::int64_t stale_periods = 10, stale_at_least = 100 * millisecond;
    static constexpr std::int64_t gap_periods = 3;  // more between two frames, beyond the caller's pause, is a gap
    static constexpr std::int64_t drift = 1024;     // two clocks drift apart by less than one part in this many
    static constexpr std::int64_t long_ago = -(std::int64_t{1} << 62);

    static double seconds_since(std::int64_t then, std::int64_t now) noexcept {
        return then == long_ago ? std::numeric_limits<double>::infinity() : static_cast<double>(now - then) * 1e-9;
    }

    template <class Real>
    void unpack(const char* payload) noexcept {
        const auto element = [payload](std::size_t place) {
            Real value;
            std::memcpy(&value, payload + place * sizeof value, sizeof value);
            return static_cast<double>(value);
        };
        if (set_->places.empty()) {
            for (std::size_t at = 0; at < newest_.size(); ++at) newest_[at] = element(at);
        } else {
            for (std::size_t at = 0; at < newest_.size(); ++at) newest_[at] = element(set_->places[at]);
        }
    }

    void show_newest() noexcept {
        // The daemon's version also counts changes to parameters that this program did not open.
        if (has_shown_ && set_->size != newest_.size() && newest_ == shown_.values) {
            version_shift_ = shown_.version - basis_.version;
        }
        std::copy(newest_.begin(), newest_.end(), shown_.values.begin());
        shown_.version = basis_.version + version_shift_;
        has_shown_ = true;
        has_new_values_ = false;
    }

    /// Moves what is shown towards the newest values, within `max_rate` since the previous read.
    void close_gap(std::int64_t now) noexcept {
        if (stamp_ == long_ago || (is_ramping_ && (is_stale(now) || !set_->set_id))) return;
        const bool is_limited = is_ramping_ && !set_->max_rate.empty();
        const double elapsed = std::max(seconds_since(read_at_, now), 1e-9);
        bool has_moved = false, has_arrived = true;
        double lag = 0;
        for (std::size_t at = 0; at < newest_.size(); ++at) {
            const double from = shown_.values[at], goal = newest_[at];
            const bool ramps = is_limited && !(jumped_ >> set_->jump_bits[at] & 1);
            const double reach = ramps ? set_->max_rate[at] * elapsed : 0;
            const double to = ramps ? std::clamp(goal, from - reach, from + reach) : goal;
            shown_.values[at] = to;
            has_moved = has_moved || to != from;
            has_arrived = has_arrived && to == goal;
            if (to != goal) lag = std::max(lag, std::abs(goal - to) / set_->max_rate[at]);
        }
        shown_.version += has_moved;
        jumped_ = 0;
        if (!has_arrived) {
            // They count as being as old as the time that they need to catch up. Far behind, their gradients
            // would wind the estimate up, and stamp 0 has those refused.
            const bool is_near = lag * 1e9 <= static_cast<double>(stale_at_ - sent_at_);
            const double stamp = is_near ? std::max(static_cast<double>(stamp_) - lag * 1e9, 0.0) : 0.0;
            shown_.basis = {set_id_, -1, static_cast<std::int64_t>(stamp)};
            return;
        }
        has_gap_ = is_ramping_ = has_new_values_ = false;
        shown_.basis = basis_;
        version_shift_ = shown_.version - basis_.version;
    }

    const Arrangement* set_ = nullptr;
    std::vector<double> newest_;
    Values shown_;  // lags the newest values while a gap closes
    Basis basis_;
    Mode mode_ = Mode::fallback;
    std::int64_t set_id_ = 0, period_ = 0, version_shift_ = 0, offset_ = 0, offset_at_ = 0;
    std::int64_t stamp_ = long_ago, sent_at_ = long_ago, stepped_at_ = long_ago, stale_at_ = long_ago;
    std::int64_t jumped_ = 0;  // the bits of parameters that an immediate command has moved since the last read
    std::int64_t read_at_;
    std::int64_t current_at_;  // an immediate command after this is news to the controller
    bool has_shown_;
    bool has_new_values_ = false;
    bool has_gap_ = false;     // what is shown must be compared with the newest values, not just replaced
    bool is_ramping_ = false;  // and may approach them only at max_rate
};

}  // namespace adaptd::detail
