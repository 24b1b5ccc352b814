// How the values that a controller reads catch up with the daemon's, after a gap or a restart.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace adaptd::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// What limits one element's ramp.
struct Limits {
    double max_rate = infinity, low = -infinity, high = infinity;
    double frozen_at = 0;       // the stamp of its freeze, or 0 if it is not frozen
    std::uint8_t jump_bit = 0;  // which bit of a frame's `jumped` stands for the element's parameter
};

/// Moves values towards a goal at `max_rate`. A freeze holds them, but even then they go inside the bounds.
/// Only the constructor allocates.
class Ramp {
public:
    struct Progress {
        bool has_moved = false, has_arrived = true;
        double lag = 0;  // seconds; what a freeze holds does not count
    };

    explicit Ramp(std::size_t size) : goal_moved_after_(size) {}

    bool is_active = false;
    std::int64_t froze_at = 0, lagged_at = 0;  // when a frame last turned to frozen, and when a read last lagged

    /// A freeze from before `stamp` does not stop it.
    void start(std::int64_t stamp) noexcept {
        std::fill(goal_moved_after_.begin(), goal_moved_after_.end(), static_cast<double>(stamp));
        is_active = true;
        froze_at = 0;
    }

    /// Releases a frozen element whose goal has moved, since only a command can have moved it.
    void note_new_goal(std::size_t at, std::int64_t old_stamp) noexcept {
        goal_moved_after_[at] = static_cast<double>(old_stamp);
    }

    /// `envelope` is empty if nothing limits the set's rate.
    Progress advance(std::vector<double>& shown, const std::vector<double>& goals, const std::vector<Limits>& envelope,
                     double seconds, std::int64_t jumped, bool is_paused) const noexcept {
        Progress progress;
        for (std::size_t at = 0; at < shown.size(); ++at) {
            const Limits limits = envelope.empty() ? Limits() : envelope[at];
            const double from = shown[at], goal = goals[at];
            const bool is_held = limits.frozen_at > goal_moved_after_[at];
            double to = goal;
            if (limits.max_rate < infinity && !(jumped >> limits.jump_bit & 1)) {
                const double reach = is_held || is_paused ? 0 : limits.max_rate * std::max(seconds, 1e-9);
                to = std::clamp(goal, from - reach, from + reach);
                // A goal outside the bounds that we know means that the daemon has just widened them.
                to = std::clamp(to, std::min(limits.low, goal), std::max(limits.high, goal));
            }
            shown[at] = to;
            progress.has_moved = progress.has_moved || to != from;
            progress.has_arrived = progress.has_arrived && to == goal;
            if (to != goal && !is_held) progress.lag = std::max(progress.lag, std::abs(goal - to) / limits.max_rate);
        }
        return progress;
    }

    /// The way back from a trial, as the daemon takes it: all elements arrive together, and no freeze holds them.
    static Progress go_straight(std::vector<double>& shown, const std::vector<double>& goals,
                                const std::vector<double>& max_rates, double seconds) noexcept {
        double needed = 0;
        for (std::size_t at = 0; at < shown.size(); ++at) {
            needed = std::max(needed, std::abs(goals[at] - shown[at]) / max_rates[at]);
        }
        Progress progress;
        for (std::size_t at = 0; at < shown.size(); ++at) {
            const double from = shown[at], goal = goals[at];
            shown[at] = seconds >= needed ? goal : from + (goal - from) * (seconds / needed);
            progress.has_moved = progress.has_moved || shown[at] != from;
            progress.has_arrived = progress.has_arrived && shown[at] == goal;
        }
        return progress;
    }

private:
    std::vector<double> goal_moved_after_;
};

}  // namespace adaptd::detail
