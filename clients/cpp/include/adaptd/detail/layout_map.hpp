// How a set that a program has opened maps onto the daemon's present one.
//
// An opened set keeps the order that it was opened with, whatever a restarted daemon declares. So a flat vector
// never changes its meaning under a running controller.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <unordered_map>
#include <vector>

#include "adaptd/data.hpp"
#include "adaptd/detail/frames.hpp"
#include "adaptd/detail/ramp.hpp"
#include "adaptd/values.hpp"

namespace adaptd::detail {

/// The daemon's reply to `open`.
struct Description {
    explicit Description(const Data& reply)
        : name(reply["set"].text()),
          set_id(reply["set_id"].integer()),
          revision(reply["revision"].integer()),
          generation(reply["generation"].integer()),
          stamp(reply["stamp"].integer()),
          rate_hz(reply["rate_hz"].number()),
          itemsize(reply["dtype"].text() == "float32" ? sizeof(float) : sizeof(double)),
          is_large(reply["large"].flag()),
          may_send(reply["may_send"].flag()) {
        for (const Data& param : reply["params"].list()) {
            std::vector<std::size_t> shape;
            for (const Data& length : param["shape"].list())
                shape.push_back(static_cast<std::size_t>(length.integer()));
            layout.add(param["name"].text(), shape, param["unit"].is_nothing() ? "" : param["unit"].text());
            const std::size_t size = layout.params.back().size;
            const bool is_limited = reply["clock"].text() == "wall" && !param["max_rate"].is_nothing();
            const auto numbers = [&](const char* key) {
                const Data* given = is_limited ? param.find(key) : nullptr;
                std::vector<double> all = given && !given->is_nothing() ? given->numbers() : std::vector<double>();
                if (all.size() > 1 && all.size() != size) throw senseless();
                return all;
            };
            if (!size || size > max_elements || layout.size > max_elements) throw senseless();
            limits.push_back({numbers("max_rate"), numbers("min"), numbers("max"), numbers("frozen_at")});
        }
        if (const Data* given = reply.find("freeze_revision")) freeze_revision = given->integer();
        const Data* longest = reply.find("max_frame_bytes");
        if (!longest) throw Refused("the daemon is older than this client; upgrade it", "protocol");
        max_frame_bytes = static_cast<std::size_t>(longest->integer());
        if (const Data* outputs = reply.find("outputs")) targets = static_cast<std::size_t>(outputs->integer());
        if (max_frame_bytes > std::numeric_limits<std::uint32_t>::max()) throw senseless();
        if (!targets || layout.size % targets) throw senseless();
    }

    /// Each is empty if it is not set, and otherwise has one number for all elements, or one for each.
    struct ParamLimits {
        std::vector<double> max_rate, low, high, frozen_at;
    };

    std::string name;
    std::int64_t set_id, revision, generation, stamp, freeze_revision = 0;
    double rate_hz;
    std::size_t itemsize, max_frame_bytes;
    std::size_t targets = 1;  // for each regressor
    bool is_large, may_send;
    Layout layout;
    std::vector<ParamLimits> limits;

private:
    Refused senseless() const {
        return Refused("the daemon's description of set " + in_quotes(name) + " makes no sense", "malformed");
    }
};

struct LayoutMap {
    static constexpr std::uint32_t nowhere = std::numeric_limits<std::uint32_t>::max();

    /// Throws unless the daemon's set has all that `opened` has. Shapes and units that `opened` lacks are filled in.
    LayoutMap(const Description& set, Layout& opened)
        : set_id(set.set_id),
          revision(set.revision),
          freeze_revision(set.freeze_revision),
          size(set.layout.size),
          opened_size(opened.size),
          itemsize(set.itemsize),
          targets(set.targets) {
        std::unordered_map<std::string_view, std::size_t> indices;
        for (const Param& param : set.layout.params) indices.emplace(param.name, indices.size());
        Layout matched;
        bool is_same = size == opened_size;
        places.resize(opened_size);
        for (const Param& wanted : opened.params) {
            const auto found = indices.find(wanted.name);
            if (found == indices.end()) throw misfit(set, "there is no parameter " + in_quotes(wanted.name));
            const Param& offered = set.layout.params[found->second];
            check(set, offered, wanted, opened.has_shapes);
            matched.add(wanted.name, offered.shape, wanted.unit.empty() ? offered.unit : wanted.unit);
            is_same = is_same && offered.offset == wanted.offset;
            std::iota(&places[wanted.offset], &places[wanted.offset] + wanted.size, offered.offset);
            limit(wanted, set.limits[found->second], found->second);
        }
        opened = std::move(matched);
        if (is_same) places = std::vector<std::uint32_t>();
        sources.assign(is_same ? 0 : size, nowhere);
        for (std::uint32_t index = 0; index < places.size(); ++index) sources[places[index]] = index;
    }

    bool describes(const Description& set) const noexcept {
        return set.set_id == set_id && set.revision == revision && set.freeze_revision == freeze_revision;
    }

    std::int64_t set_id, revision, freeze_revision;
    std::size_t size, opened_size, itemsize, targets;
    // Both are empty in the usual case that the two orders agree.
    std::vector<std::uint32_t> places;   // where each opened element lies in the daemon's vector
    std::vector<std::uint32_t> sources;  // the other way round, or `nowhere` for one that the set has gained
    std::vector<Limits> envelope;        // of each opened element; empty if none has a max_rate

private:
    static Refused misfit(const Description& set, const std::string& what) {
        return Refused("set " + in_quotes(set.name) + " no longer fits this program: " + what + "; open it again",
                       "layout_changed");
    }

    static std::string shown(const std::vector<std::size_t>& shape) {
        std::string text;
        for (const std::size_t length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
        return "[" + text + "]";
    }

    static void check(const Description& set, const Param& offered, const Param& wanted, bool has_shapes) {
        const std::string name = in_quotes(wanted.name);
        if (has_shapes ? offered.shape != wanted.shape : offered.size != wanted.size) {
            throw misfit(set, name + " has shape " + shown(offered.shape) + ", not " + shown(wanted.shape));
        }
        if (!offered.unit.empty() && !wanted.unit.empty() && offered.unit != wanted.unit) {
            throw misfit(set, name + " is in " + in_quotes(offered.unit) + ", not " + in_quotes(wanted.unit));
        }
    }

    void limit(const Param& param, const Description::ParamLimits& given, std::size_t daemons_index) {
        if (given.max_rate.empty()) return;
        envelope.resize(opened_size);
        for (std::size_t index = 0; index < param.size; ++index) {
            const auto set = [index](double& limit, const std::vector<double>& numbers) {
                if (!numbers.empty()) limit = numbers[numbers.size() > 1 ? index : 0];
            };
            Limits& limits = envelope[param.offset + index];
            set(limits.max_rate, given.max_rate);
            set(limits.low, given.low);
            set(limits.high, given.high);
            set(limits.frozen_at, given.frozen_at);
            limits.jump_bit = static_cast<std::uint8_t>(std::min(daemons_index, last_jump_bit));
        }
    }
};

}  // namespace adaptd::detail
