// An input, and the frame that it becomes in the daemon's type and order.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <string>

#include "adaptd/detail/layout_map.hpp"
#include "adaptd/numbers.hpp"

namespace adaptd::detail {

struct Input {
    Kind kind;
    Numbers vectors;  // the gradient, or the regressor's rows
    Numbers targets, weights;
    double loss;
    std::optional<Numbers> point = {};  // with it, `targets` are residuals at these values
    std::initializer_list<const Param*> doubted = {};  // the parameters of `expect_change`; none stands for all

    static Input gradient(Numbers numbers, double loss) noexcept { return {Kind::gradient, numbers, {}, {}, loss}; }

    static Input observation(Numbers regressor, Numbers targets, Numbers weights) noexcept {
        return {Kind::observation, regressor, targets, weights, std::numeric_limits<double>::quiet_NaN()};
    }

    static Input linearised(Numbers jacobian, Numbers residuals, Numbers at, Numbers weights) noexcept {
        Input input = observation(jacobian, residuals, weights);
        input.point = at;
        return input;
    }

    static Input expected_change(std::initializer_list<const Param*> params) noexcept {
        return {Kind::expect_change, {}, {}, {}, std::numeric_limits<double>::quiet_NaN(), {}, params};
    }

    std::size_t rows(const LayoutMap& set) const noexcept { return targets.size() / set.targets; }

    /// A parameter that the set has gained gets a gradient of zero, but a regressor cannot leave one out.
    bool fits(const LayoutMap& set) const noexcept {
        if (kind == Kind::expect_change) return true;
        if (kind == Kind::gradient) return vectors.size() == set.opened_size;
        const std::size_t count = rows(set);
        return count && set.size == set.opened_size && targets.size() == count * set.targets &&
               vectors.size() == count * features(set) && (weights.size() <= 1 || weights.size() == count) &&
               count <= most_rows(set) && (!point || point->size() == set.size);
    }

    std::string misfit(const LayoutMap& set) const {
        using std::to_string;
        if (kind == Kind::gradient) {
            return "needs a gradient of " + to_string(set.opened_size) + " numbers, not " + to_string(vectors.size());
        }
        if (set.size != set.opened_size) return "has parameters that this program did not open; open it again";
        if (point && point->size() != set.size) {
            return "needs a residual at " + to_string(set.size) + " values, not " + to_string(point->size());
        }
        return "needs 1 to " + to_string(most_rows(set)) +
               (set.targets > 1 ? " times " + to_string(set.targets) : "") + " targets, with " +
               to_string(features(set)) + " regressor numbers and at most one weight each, not " +
               to_string(targets.size()) + " with " +
               to_string(vectors.size()) + " and " + to_string(weights.size()) + " in all";
    }

    InputHeader header(const LayoutMap& set, std::uint32_t sequence, std::uint8_t flags,
                       const Basis& basis) const noexcept {
        if (weights.size()) flags |= weighted;
        // A stamp from before a restart means nothing to this daemon.
        const std::int64_t stamp = basis.set_id == set.set_id ? basis.stamp : outdated_stamp;
        const auto count = static_cast<std::uint32_t>(rows(set));
        return {prefix(kind, flags, set.set_id), sequence, count, basis.version, stamp, loss};
    }

    std::size_t bytes(const LayoutMap& set) const noexcept {
        const bool has_vector = vectors.size() || kind == Kind::expect_change;
        const std::size_t count = kind == Kind::observation ? rows(set) * row_size(set) : has_vector ? set.size : 0;
        return sizeof(InputHeader) + count * set.itemsize;
    }

    /// For an input that fits. `out` has `append(data, bytes)`.
    template <class Out>
    void write_payload(const LayoutMap& set, Out& out) const noexcept {
        set.itemsize == sizeof(float) ? write_as<float>(set, out) : write_as<double>(set, out);
    }

private:
    static std::size_t features(const LayoutMap& set) noexcept { return set.size / set.targets; }

    double target(const LayoutMap& set, std::size_t index) const noexcept {
        if (!point) return targets[index];
        double linear_part = 0;
        const std::size_t size = features(set), row = index / set.targets, output = index % set.targets;
        for (std::size_t at = 0; at < size; ++at) {
            linear_part += vectors[row * size + at] * (*point)[output * size + at];
        }
        return targets[index] + linear_part;
    }

    /// Writes 1 for each element of the `doubted` parameters, and otherwise 0. It goes a batch at a time, which is
    /// several times as quick as appending each number.
    template <class Real, class Out>
    void write_marks(const LayoutMap& set, Out& out) const noexcept {
        constexpr std::size_t most = 256;
        Real batch[most];
        for (std::size_t start = 0; start < set.size; start += most) {
            const std::size_t stop = std::min(start + most, set.size);
            std::fill(batch, batch + (stop - start), static_cast<Real>(!doubted.size()));
            for (const Param* param : doubted) {
                // A parameter's elements lie side by side in the daemon's order too.
                const std::size_t first = set.places.empty() ? param->offset : set.places[param->offset];
                const std::size_t end = std::min(first + param->size, stop);
                for (std::size_t place = std::max(first, start); place < end; ++place) batch[place - start] = 1;
            }
            out.append(batch, (stop - start) * sizeof(Real));
        }
    }

    std::size_t row_size(const LayoutMap& set) const noexcept {
        return features(set) + set.targets + (weights.size() ? 1 : 0);
    }

    std::size_t most_rows(const LayoutMap& set) const noexcept {
        return (max_input_bytes(set.size, set.itemsize) - sizeof(InputHeader)) / set.itemsize / row_size(set);
    }

    template <class Real, class Out>
    void write_as(const LayoutMap& set, Out& out) const noexcept {
        // What overflows a float becomes infinite, and is refused as that.
        const auto write = [&](double number) {
            const auto converted = static_cast<Real>(number);
            out.append(&converted, sizeof converted);
        };
        if (kind == Kind::expect_change) {
            write_marks<Real>(set, out);
        } else if (!set.sources.empty()) {
            for (std::size_t row = 0; row < vectors.size(); row += set.opened_size) {
                for (const std::uint32_t at : set.sources) write(at == LayoutMap::nowhere ? 0.0 : vectors[row + at]);
            }
        } else if (const Real* ready = vectors.as<Real>()) {
            out.append(ready, vectors.size() * sizeof(Real));
        } else {
            for (std::size_t at = 0; at < vectors.size(); ++at) write(vectors[at]);
        }
        for (std::size_t index = 0; index < targets.size(); ++index) write(target(set, index));
        for (std::size_t row = 0; weights.size() && row < rows(set); ++row) {
            write(weights[weights.size() > 1 ? row : 0]);
        }
    }
};

}  // namespace adaptd::detail
