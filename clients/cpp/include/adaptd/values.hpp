// A set's parameters, and one reading of their values.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "adaptd/errors.hpp"
#include "adaptd/numbers.hpp"

namespace adaptd {

/// Where a named parameter lies among the values, and in a gradient. It holds for the life of its opened set.
struct Param {
    std::string name;
    std::size_t offset = 0;
    std::size_t size = 0;
    std::vector<std::size_t> shape;  // empty for one number
    std::string unit;
};

enum class Mode : std::uint16_t { learning, settling, frozen, fallback };

inline const char* name(Mode mode) noexcept {
    constexpr const char* names[] = {"learning", "settling", "frozen", "fallback"};
    return names[static_cast<int>(mode)];
}

/// Tells the daemon which values a gradient was computed from. Keep one to send a gradient later.
struct Basis {
    std::int64_t set_id = 0;
    std::int64_t version = 0;
    std::int64_t stamp = 0;
};

namespace detail {

inline constexpr std::int64_t unpublished_version = -1;  // never the present one, so only a gradient's stamp counts
inline constexpr std::int64_t outdated_stamp = 0;        // predates every command, so the daemon refuses the gradient

/// Values that are catching up count as being older by the nanoseconds that they still need.
/// Past `most_lag` they are outdated: their gradients would keep pushing an estimate that has long since moved on.
inline Basis lagging_basis(const Basis& newest, double lag, double most_lag) noexcept {
    if (lag > most_lag) return {newest.set_id, unpublished_version, outdated_stamp};
    const auto stamp = static_cast<std::int64_t>(static_cast<double>(newest.stamp) - lag);
    return {newest.set_id, unpublished_version, std::max(stamp, outdated_stamp)};
}

struct Layout {
    std::vector<Param> params;
    std::size_t size = 0;
    bool has_shapes = true;  // a fallback gives only sizes

    void add(std::string name, std::vector<std::size_t> shape, std::string unit) {
        std::size_t count = 1;
        for (const std::size_t length : shape) count *= length;
        params.push_back({std::move(name), size, count, std::move(shape), std::move(unit)});
        size += count;
    }

    const Param* find(std::string_view name) const noexcept {
        for (const Param& param : params) {
            if (param.name == name) return &param;
        }
        return nullptr;
    }

    const Param& at(std::string_view name) const {
        if (const Param* found = find(name)) return *found;
        constexpr std::size_t most = 20;
        const std::size_t count = std::min(params.size(), most + 1);
        std::string message = "no parameter " + in_quotes(name) + "; this set has ";
        for (std::size_t index = 0; index < count; ++index) {
            message += index == 0 ? "" : index + 1 < count ? ", " : " and ";
            message += index < most ? in_quotes(params[index].name) : "more";
        }
        throw Invalid(message, "unknown_param");
    }
};

/// A value that is often absent. Its memory stays, in copies too, so that its return never allocates.
template <class T>
class Reserved {
public:
    Reserved() = default;
    Reserved(const Reserved&) = default;
    Reserved(Reserved&&) noexcept = default;
    Reserved& operator=(Reserved&&) noexcept = default;

    Reserved& operator=(const Reserved& other) {
        if (other.is_present || room_.size() != other.room_.size()) room_ = other.room_;
        is_present = other.is_present;
        return *this;
    }

    void reserve(T like) { room_.assign(1, std::move(like)); }
    T& operator*() noexcept { return room_.front(); }
    const T& operator*() const noexcept { return room_.front(); }

    bool is_present = false;

private:
    std::vector<T> room_;  // one, or none before `reserve`
};

class Reader;

}  // namespace detail

/// A set's values at one moment, as doubles whatever the set's type. A copy never changes.
class Values {
public:
    std::vector<double> values;                                   // flat, in the order that the set was opened with
    std::int64_t version = 0;                                     // changes only with the values
    double age = std::numeric_limits<double>::infinity();         // seconds since the daemon sent them
    double since_step = std::numeric_limits<double>::infinity();  // since the set last learned, on its clock
    bool stale = true;  // the daemon has been silent for ten periods (100 ms at least), or was never reached
    Mode mode = Mode::fallback;
    Basis basis;

    /// `param` must come from the same opened set.
    View operator[](const Param& param) const noexcept { return {values.data() + param.offset, param.size}; }

    /// Searches the names, and throws for an unknown one.
    View operator[](std::string_view name) const { return (*this)[layout_->at(name)]; }

    /// The fit's standard deviation of each element. Empty where the rule knows none.
    View std(const Param& param) const noexcept {
        return has_stds_ ? View{stds_.data() + param.offset, param.size} : View{values.data(), 0};
    }

    /// Whether the value is surely within its `tolerance` of the truth.
    bool trusted(const Param& param) const noexcept { return has_stds_ && (trust_flags_[param.offset] & own_flag_); }

    View std(std::string_view name) const { return std(layout_->at(name)); }
    bool trusted(std::string_view name) const { return trusted(layout_->at(name)); }

    /// In shadow, the values that are being learned; otherwise these.
    /// A shadow set's has a `version` of its own, which changes with every step and command.
    const Values& candidate() const noexcept { return candidate_.is_present ? *candidate_ : *this; }

private:
    friend class detail::Reader;
    std::vector<double> stds_;
    std::vector<std::uint8_t> trust_flags_;
    bool has_stds_ = false;
    std::uint8_t own_flag_ = 0;  // the bit of `trust_flags_` that applies to these values; 0 if they are never trusted
    detail::Reserved<Values> candidate_;
    std::shared_ptr<const detail::Layout> layout_;
};

}  // namespace adaptd
