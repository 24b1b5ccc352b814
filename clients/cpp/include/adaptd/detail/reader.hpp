// Turns values frames into what a controller reads: their age, their version, and no jump after a gap.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "adaptd/detail/clock.hpp"
#include "adaptd/detail/layout_map.hpp"
#include "adaptd/detail/ramp.hpp"
#include "adaptd/detail/system.hpp"
#include "adaptd/values.hpp"

namespace adaptd::detail {

/// Times are nanoseconds on this process's clock, stamps on the daemon's. The two need not agree.
/// Only the constructor allocates.
///
/// If the newest frame shows a trial, and goes stale or the trial's time is up, the set's own values take the place of
/// that frame's until the next one. So a controller leaves a trial without the daemon.
class Reader {
public:
    Reader(std::shared_ptr<const Layout> layout, const std::vector<double>& fallback, std::int64_t now)
        : opened_at_(now), newest_(layout->size), read_at_(now), has_shown_(!fallback.empty()), ramp_(layout->size) {
        shown_.values = has_shown_ ? fallback : newest_;
        shown_.stds_.resize(std::min(layout->size, max_trust_elements));
        shown_.trust_flags_.resize(shown_.stds_.size());
        trust_.stds = shown_.stds_;
        trust_.flags = shown_.trust_flags_;
        trust_.sent_flags.resize(trust_.flags.size());
        shown_.layout_ = std::move(layout);
        shown_.candidate_.reserve(shown_);
        trial_.own = trial_.max_rates = candidate_.values = newest_;
    }

    const Basis& basis() const noexcept { return frame_.basis; }  // of the newest frame
    const Values& shown() const noexcept { return shown_; }
    const Ramp& ramp() const noexcept { return ramp_; }
    std::int64_t period() const noexcept { return frame_.period; }
    bool is_stale(std::int64_t now) const noexcept { return now > frame_.stale_at; }

    /// `map` still described the daemon's set when `trip` began. It must last until the next call, or `lose_link`.
    void follow(const LayoutMap& map, const RoundTrip& trip) noexcept {
        if (map.set_id != set_id_) {
            clock_ = DaemonClock(trip);
            frame_.stale_at = long_ago;
        }
        clock_.check(trip);
        map_ = &map;
        trust_.revision = 0;  // another map may read the same bytes otherwise
        set_id_ = map.set_id;
        has_unopened_ = map.size != map.opened_size;
        map_checked_at_ = trip.asked_at;
    }

    void lose_link() noexcept { frame_.stale_at = long_ago; }

    /// `frame` is a whole values frame of the linked set.
    void take(std::string_view frame, std::int64_t now) noexcept {
        const OutputHeader header = output_header(frame.data());
        const Basis last = frame_.basis;
        const bool is_first = header.prefix.set_id != last.set_id;
        if (header.prefix.set_id != set_id_ || (header.stamp <= last.stamp && !is_first)) return;
        const std::int64_t offset = clock_.offset(header.stamp, now);
        const Mode mode = std::min(static_cast<Mode>(header.mode), Mode::frozen);
        const bool had_left_trial = std::exchange(trial_.is_left, false);
        if (had_left_trial && has_shown_ && !ramp_.is_active) ramp_.start(last.stamp);
        if (is_first) {
            if (has_shown_) ramp_.start(header.stamp);
            const bool is_news = header.jumped_at && header.jumped_at + offset > std::max(frame_.sent_at, opened_at_);
            jumped_ = is_news ? header.jumped : 0;
        } else if (!map_->envelope.empty()) {
            if (header.jumped_at > last.stamp) jumped_ |= header.jumped;
            const bool is_gap = header.stamp - last.stamp > now - read_at_ + gap_periods * header.period;
            if (is_gap && has_shown_ && !ramp_.is_active) ramp_.start(last.stamp);
            if (mode == Mode::frozen && frame_.mode != Mode::frozen) ramp_.froze_at = now;
        }
        if (is_first || had_left_trial || header.version != last.version) {
            unpack(frame.data() + sizeof header, newest_, ramp_.is_active && !is_first);
            has_new_values_ = true;
        }
        take_sections(frame, offset);
        const std::int64_t sent_at = header.stamp + offset;
        frame_ = {{set_id_, header.version, header.stamp},
                  mode,
                  header.period,
                  sent_at,
                  header.stepped_at ? header.stepped_at + offset : long_ago,
                  sent_at + std::max(stale_periods * header.period, stale_at_least)};
    }

    const Values& read(std::int64_t now) noexcept {
        if (trial_.is_shown && !trial_.is_left) leave_trial_if_due(now);
        if (!ramp_.is_active) {
            if (has_new_values_) show_newest();
            shown_.basis = frame_.basis;
            jumped_ = 0;
        } else if (!is_stale(now) || trial_.is_left) {
            catch_up(now);
        }
        read_at_ = now;
        shown_.age = seconds_since(frame_.sent_at, now);
        const bool is_simulated = simulated_since_step_ >= 0 && frame_.stepped_at != long_ago;
        shown_.since_step =
            is_simulated ? seconds_since(0, simulated_since_step_) : seconds_since(frame_.stepped_at, now);
        shown_.stale = is_stale(now);
        shown_.mode = frame_.mode;
        if (trust_.is_new) show_trust();
        shown_.has_stds_ = trust_.is_present;
        // While it catches up, the daemon's verdict is on values that have not been reached.
        shown_.own_flag_ = shown_.stale || ramp_.is_active ? 0 : trusted_flag;
        shown_.candidate_.is_present = candidate_.is_present;
        if (candidate_.is_present) show_candidate();
        return shown_;
    }

private:
    static constexpr std::int64_t stale_periods = 10, stale_at_least = 100 * millisecond;
    // Frames count as lost if the time between two of them exceeds that between two reads by this many periods.
    static constexpr std::int64_t gap_periods = 3;
    static constexpr std::int64_t long_ago = -(std::int64_t{1} << 62);

    struct FrameState {
        Basis basis;
        Mode mode = Mode::fallback;
        std::int64_t period = 0, sent_at = long_ago, stepped_at = long_ago, stale_at = long_ago;
    };

    /// What the newest frame said of a trial, with all that it takes to leave it: the layout map goes with its link.
    struct TrialState {
        bool is_shown = false, is_left = false;
        std::int64_t deadline = 0, left_at = 0;
        std::vector<double> own, max_rates;
    };

    struct CandidateState {
        bool is_present = false, is_new = false;
        std::int64_t version = 0;
        std::vector<double> values;
    };

    struct TrustState {
        bool is_present = false, is_new = false;
        // Of the last section, which most frames only repeat.
        std::int64_t revision = 0;
        std::vector<char> sent_flags;
        std::vector<double> stds;
        std::vector<std::uint8_t> flags;
    };

    static double seconds_since(std::int64_t then, std::int64_t now) noexcept {
        return then == long_ago ? infinity : static_cast<double>(now - then) * 1e-9;
    }

    void take_sections(std::string_view frame, std::int64_t offset) noexcept {
        const std::size_t values_bytes = map_->size * map_->itemsize;
        trial_.is_shown = candidate_.is_present = trust_.is_present = false;
        simulated_since_step_ = -1;
        const auto take_one = [&](const SectionHeader& section, const char* content) {
            if (section.kind == SectionKind::own_values && section.length == values_bytes) {
                unpack(content, trial_.own);
                for (std::size_t at = 0; at < trial_.max_rates.size(); ++at) {
                    trial_.max_rates[at] = map_->envelope.empty() ? infinity : map_->envelope[at].max_rate;
                }
                trial_.is_shown = true;
                trial_.deadline = section.stamp ? section.stamp + offset : -long_ago;
            } else if (section.kind == SectionKind::candidate && section.length == values_bytes) {
                unpack(content, candidate_.values);
                candidate_.is_present = candidate_.is_new = true;
                candidate_.version = section.stamp;
            } else if (section.kind == SectionKind::trust && section.length == values_bytes + map_->size) {
                take_trust(content, section.stamp);
            } else if (section.kind == SectionKind::steps_clock) {
                simulated_since_step_ = section.stamp;
            }
        };
        for_each_section(frame, sizeof(OutputHeader) + values_bytes, take_one);
    }

    void take_trust(const char* content, std::int64_t revision) noexcept {
        trust_.is_present = map_->size <= max_trust_elements;
        if (!trust_.is_present) return;
        const char* flags = content + map_->size * map_->itemsize;
        if (revision && revision == trust_.revision && !std::memcmp(flags, trust_.sent_flags.data(), map_->size)) {
            return;
        }
        // The copy only saves work, so a set that has outgrown it is unpacked each time.
        trust_.revision = map_->size <= trust_.sent_flags.size() ? revision : 0;
        if (trust_.revision) std::memcpy(trust_.sent_flags.data(), flags, map_->size);
        unpack(content, trust_.stds);
        for (std::size_t at = 0; at < trust_.flags.size(); ++at) {
            trust_.flags[at] = static_cast<std::uint8_t>(flags[map_->places.empty() ? at : map_->places[at]]);
        }
        trust_.is_new = true;
    }

    void show_trust() noexcept {
        for (Values* values : {&shown_, &*shown_.candidate_}) {
            std::copy(trust_.stds.begin(), trust_.stds.end(), values->stds_.begin());
            std::copy(trust_.flags.begin(), trust_.flags.end(), values->trust_flags_.begin());
        }
        trust_.is_new = false;
    }

    void leave_trial_if_due(std::int64_t now) noexcept {
        trial_.left_at = std::min(frame_.stale_at, trial_.deadline);
        if (now <= trial_.left_at) return;
        newest_.swap(trial_.own);
        trial_.is_left = has_new_values_ = true;
        if (has_shown_ && !ramp_.is_active) ramp_.start(frame_.basis.stamp);
    }

    void show_candidate() noexcept {
        Values& candidate = *shown_.candidate_;
        if (std::exchange(candidate_.is_new, false)) {
            std::copy(candidate_.values.begin(), candidate_.values.end(), candidate.values.begin());
        }
        candidate.version = candidate_.version;
        candidate.age = shown_.age;
        candidate.since_step = shown_.since_step;
        candidate.stale = shown_.stale;
        candidate.mode = shown_.mode;
        candidate.basis = shown_.basis;
        candidate.has_stds_ = shown_.has_stds_;
        candidate.own_flag_ = shown_.stale ? 0 : candidate_trusted_flag;
    }

    /// With `is_new_goal`, it tells the ramp which elements have changed.
    void unpack(const char* payload, std::vector<double>& values, bool is_new_goal = false) noexcept {
        map_->itemsize == sizeof(float) ? unpack_as<float>(payload, values, is_new_goal)
                                        : unpack_as<double>(payload, values, is_new_goal);
    }

    template <class Real>
    void unpack_as(const char* payload, std::vector<double>& values, bool is_new_goal) noexcept {
        const auto element = [payload](std::size_t place) {
            Real value;
            std::memcpy(&value, payload + place * sizeof value, sizeof value);
            return static_cast<double>(value);
        };
        const std::vector<std::uint32_t>& places = map_->places;
        if (places.empty() && !is_new_goal) {
            for (std::size_t at = 0; at < values.size(); ++at) values[at] = element(at);
            return;
        }
        for (std::size_t at = 0; at < values.size(); ++at) {
            const double value = element(places.empty() ? at : places[at]);
            if (is_new_goal && value != values[at]) ramp_.note_new_goal(at, frame_.basis.stamp);
            values[at] = value;
        }
    }

    void show_newest() noexcept {
        // The daemon's version also counts changes to parameters that this program did not open.
        if (has_shown_ && has_unopened_ && newest_ == shown_.values) {
            version_shift_ = shown_.version - frame_.basis.version;
        }
        std::copy(newest_.begin(), newest_.end(), shown_.values.begin());
        shown_.version = frame_.basis.version + version_shift_;
        has_shown_ = true;
        has_new_values_ = false;
    }

    void catch_up(std::int64_t now) noexcept {
        // A frame does not say whether a command or the guard froze the set. Only a command's freeze stops the ramp
        // for good, so it pauses until the daemon has been asked.
        const bool is_paused = ramp_.froze_at > map_checked_at_;
        const double seconds = seconds_since(trial_.is_left ? std::max(read_at_, trial_.left_at) : read_at_, now);
        const Ramp::Progress progress =
            trial_.is_left ? Ramp::go_straight(shown_.values, newest_, trial_.max_rates, seconds)
                           : ramp_.advance(shown_.values, newest_, map_->envelope, seconds, jumped_, is_paused);
        jumped_ = 0;
        shown_.version += progress.has_moved;
        shown_.basis = frame_.basis;
        if (progress.has_arrived) {
            ramp_.is_active = has_new_values_ = false;
            version_shift_ = shown_.version - frame_.basis.version;
        } else if (progress.lag > 0) {
            ramp_.lagged_at = now;
            const auto most_lag = static_cast<double>(frame_.stale_at - frame_.sent_at);
            shown_.basis = lagging_basis(frame_.basis, progress.lag * 1e9, most_lag);
        }
    }

    std::int64_t opened_at_;
    // The daemon's set that is being followed.
    const LayoutMap* map_ = nullptr;
    std::int64_t set_id_ = 0, map_checked_at_ = 0;
    bool has_unopened_ = false;  // it has gained parameters since it was opened
    DaemonClock clock_;
    // What the newest frame said.
    FrameState frame_;
    std::vector<double> newest_;
    bool has_new_values_ = false;
    std::int64_t jumped_ = 0;  // the bits of parameters that an immediate command has moved since the last read
    TrialState trial_;
    CandidateState candidate_;
    TrustState trust_;
    std::int64_t simulated_since_step_ = -1;  // nanoseconds; -1 unless the set is on the steps clock
    // What the last read showed.
    Values shown_;
    std::int64_t read_at_, version_shift_ = 0;
    bool has_shown_;
    Ramp ramp_;  // active while what is shown differs from the newest frame
};

}  // namespace adaptd::detail
